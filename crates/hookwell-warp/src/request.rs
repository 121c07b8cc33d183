//! Putting a whole request together from warp's filters.

use bytes::{Buf, Bytes};
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt};
use http::{HeaderMap, Method, Request};
use http_body::Frame;
use http_body_util::StreamBody;
use warp::filters::BoxedFilter;
use warp::path::{FullPath, Peek};
use warp::{Filter, Rejection};

type Frames = BoxStream<'static, Result<Frame<Bytes>, warp::Error>>;

pub(crate) type Unverified = Request<StreamBody<Frames>>;

pub(crate) fn unverified() -> impl Filter<Extract = (Unverified,), Error = Rejection> + Copy {
    let query = warp::query::raw().map(|query| format!("?{query}"));
    warp::method()
        .and(warp::path::full())
        .and(query.or(warp::any().map(String::new)).unify())
        .and(warp::header::headers_cloned())
        .and(warp::body::stream().map(frames))
        .map(|method: Method, path: FullPath, query: String, headers: HeaderMap, body| {
            let mut request = Request::new(StreamBody::new(body));
            *request.method_mut() = method;
            *request.uri_mut() = (path.as_str().to_owned() + &query).parse().unwrap_or_default();
            *request.headers_mut() = headers;
            request
        })
}

fn frames(body: impl Stream<Item = Result<impl Buf, warp::Error>> + Send + 'static) -> Frames {
    body.map_ok(|mut chunk| Frame::data(chunk.copy_to_bytes(chunk.remaining()))).boxed()
}

/// A filter that consumes `path` up to `rest`, as the filters before the guard did.
pub(crate) fn matched_path(path: &str, rest: &Peek) -> BoxedFilter<()> {
    if rest.as_str().is_empty() {
        return warp::path::tail().map(drop).untuple_one().boxed();
    }
    let matched = path.strip_suffix(rest.as_str()).unwrap_or_default();
    let segments = matched.split('/').filter(|segment| !segment.is_empty());
    segments.fold(warp::any().boxed(), |before, segment| {
        before.and(warp::path(segment.to_owned())).boxed()
    })
}
