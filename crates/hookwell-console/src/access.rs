//! Who may enter.

use std::fmt;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hookwell::credentials::{Basic, Credentials};
use hookwell::{SetupError, Timestamp};
use http::header::AUTHORIZATION;
use http::request::Parts;

use crate::one_time::OneTimeLink;
use crate::problem::Problem;
use crate::user::{Role, User};

/// Who may enter a [`Console`](crate::Console). There is no way to let everyone in by default.
#[must_use]
pub struct Access(SignIn);

type Check = dyn Fn(Parts) -> BoxFuture<'static, Option<User>> + Send + Sync;

enum SignIn {
    Passwords(Vec<(Basic, User)>),
    Check(Box<Check>),
    Link(OneTimeLink, User),
}

pub(crate) enum Entry {
    User(User),
    /// A sign-in link was followed. The browser is to set this cookie and load the overview.
    NewSession(String),
}

impl Access {
    /// One operator, who signs in with HTTP Basic. Use a long password, and serve it over HTTPS.
    pub fn password(user: &str, password: impl AsRef<str>) -> Result<Self, SetupError> {
        Self::passwords([(User::new(user, Role::Operator), password)])
    }

    /// Several users, each with a password of their own.
    pub fn passwords(
        users: impl IntoIterator<Item = (User, impl AsRef<str>)>,
    ) -> Result<Self, SetupError> {
        let entry = |(user, password): (User, _)| Ok((Basic::new(&user.name, password)?, user));
        let users = users.into_iter().map(entry).collect::<Result<Vec<_>, SetupError>>()?;
        Ok(Self(SignIn::Passwords(users)))
    }

    /// The app's own sign-in. `check` gets the head of each request, and returns its user, or
    /// `None` to refuse it with 403.
    ///
    /// ```
    /// use hookwell_console::{Access, Role, User};
    ///
    /// # async fn staff_name(cookie: &http::HeaderValue) -> Option<String> { None }
    /// let access = Access::by_request(async |request| {
    ///     let name = staff_name(request.headers.get("cookie")?).await?;
    ///     Some(User::new(name, Role::Viewer))
    /// });
    /// ```
    ///
    /// Middleware that knows the user already can put a [`User`] into the request's extensions, in
    /// axum, actix-web and warp alike, for `check` to return.
    pub fn by_request<F>(check: impl Fn(Parts) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Option<User>> + Send + 'static,
    {
        Self(SignIn::Check(Box::new(move |head| check(head).boxed())))
    }

    /// Signs in, as `user`, the first browser that opens the console with `?token=` and the
    /// returned token. A cookie then keeps that browser signed in until the process ends. Use this
    /// for a console on loopback.
    ///
    /// Fails only if the system's random number generator fails.
    pub fn one_time_link(user: User) -> std::io::Result<(Self, String)> {
        let (link, token) = OneTimeLink::new()?;
        Ok((Self(SignIn::Link(link, user)), token))
    }

    pub(crate) async fn enter(&self, head: &Parts) -> Result<Entry, Problem> {
        match &self.0 {
            SignIn::Passwords(users) => {
                let mut found = None;
                // Check every user, even after a match. With an early exit, the response time would
                // reveal which user matched.
                for (password, user) in users {
                    if password.check(&head.headers, Timestamp::now()).await.is_ok() {
                        found = Some(user);
                    }
                }
                if found.is_none() && head.headers.contains_key(AUTHORIZATION) {
                    tracing::warn!("refused a sign-in to the console");
                }
                found.cloned().map(Entry::User).ok_or(Problem::NeedsPassword)
            }
            SignIn::Check(check) => {
                check(head.clone()).await.map(Entry::User).ok_or(Problem::NotSignedIn)
            }
            SignIn::Link(link, user) if link.has_session(head) => Ok(Entry::User(user.clone())),
            SignIn::Link(link, _) => {
                link.redeem(head).map(Entry::NewSession).ok_or(Problem::NeedsLink)
            }
        }
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            SignIn::Passwords(_) => "Access::passwords",
            SignIn::Check(_) => "Access::by_request",
            SignIn::Link(..) => "Access::one_time_link",
        })
    }
}
