//! The config file's `console` table.

use std::net::SocketAddr;

use hookwell_console::{Access, Role, User};

use super::{Loader, address, file};

impl Loader<'_> {
    pub(super) fn console(&self, console: &file::Console) -> anyhow::Result<(SocketAddr, Access)> {
        let role = match console.role {
            file::Role::ViewerWithoutBodies => Role::ViewerWithoutBodies,
            file::Role::Viewer => Role::Viewer,
            file::Role::Operator => Role::Operator,
        };
        let user = User::new(&console.user, role);
        let access = self.at(&console.password, "console.password", |secret| {
            secret.make(self.base, |password| Access::passwords([(user, password)]))
        })?;
        Ok((self.at(&console.listen, "console.listen", |text| address(text))?, access))
    }
}
