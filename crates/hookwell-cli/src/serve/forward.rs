use hookwell::scheme::{Draft, Sender};
use hookwell::{Event, Failure, Timestamp};

use crate::client::Target;

/// Where a source's events go.
#[derive(Clone)]
pub(crate) struct Forward {
    pub(crate) target: Target,
    /// Signs as Standard Webhooks, so that the app can tell our requests from anyone's.
    pub(crate) signer: Option<Sender>,
}

impl Forward {
    pub(super) async fn post(&self, event: Event) -> Result<(), Failure> {
        let mut request = event.to_request(self.target.path_and_query());
        if let Some(signer) = &self.signer {
            // Not the sender's own id, which may hold a dot and is unique only within its source.
            let id = format!("msg_{}", hex::encode(event.key().as_bytes()));
            let signed =
                signer.sign(&Draft::new("").id(id).body(event.body().clone()), Timestamp::now())?;
            for name in ["webhook-id", "webhook-timestamp", "webhook-signature"] {
                request.headers_mut().insert(name, signed.headers()[name].clone());
            }
        }
        Failure::unless_success(&http::Response::from(self.target.post(request).await?))
    }
}
