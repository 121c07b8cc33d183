use actix_web::{HttpMessage, HttpRequest, Scope, web};
use hookwell_console::{Console, User};

use crate::convert;

/// A service for a [`Console`], at `path` and all below it.
///
/// Of a request's extensions, the console's sign-in gets only a [`User`].
///
/// ```
/// # fn app(console: hookwell_console::Console) {
/// actix_web::App::new().service(hookwell_actix::console("/admin/webhooks", console));
/// # }
/// ```
pub fn console(path: &str, console: Console) -> Scope {
    let answer = move |head: HttpRequest, payload: web::Payload| {
        let mut request = convert::request(&head, payload.into_inner());
        if let Some(user) = head.extensions().get::<User>() {
            request.extensions_mut().insert(user.clone());
        }
        let console = console.clone();
        let below_mount = head.match_info().unprocessed().to_owned();
        async move { convert::response(console.answer(&below_mount, request).await) }
    };
    web::scope(path.trim_end_matches('/')).default_service(web::to(answer))
}
