//! Converts between actix-web's `http` 0.2 types and hookwell's `http` 1 types, by way of their
//! bytes.

use actix_web::dev::Payload;
use actix_web::http::{StatusCode, header};
use actix_web::web::Bytes;
use actix_web::{HttpRequest, HttpResponse};
use futures_util::TryStreamExt;
use http_body::{Body, Frame};
use http_body_util::StreamBody;

pub(crate) fn request(head: &HttpRequest, payload: Payload) -> http::Request<impl Body + use<>> {
    let mut request = http::Request::new(StreamBody::new(payload.map_ok(Frame::data)));
    *request.method_mut() = head.method().as_str().parse().unwrap_or_default();
    *request.uri_mut() = head.uri().to_string().parse().unwrap_or_default();
    for (name, value) in head.headers() {
        if let (Ok(name), Ok(value)) =
            (http::HeaderName::try_from(name.as_str()), value.as_bytes().try_into())
        {
            request.headers_mut().append(name, value);
        }
    }
    request
}

pub(crate) fn response(response: http::Response<Bytes>) -> HttpResponse {
    let (head, body) = response.into_parts();
    let status = StatusCode::from_u16(head.status.as_u16());
    let mut response =
        HttpResponse::with_body(status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), body);
    *response.headers_mut() = headers(&head.headers);
    response.map_into_boxed_body()
}

pub(crate) fn status(status: StatusCode) -> http::StatusCode {
    http::StatusCode::from_u16(status.as_u16()).unwrap_or(http::StatusCode::INTERNAL_SERVER_ERROR)
}

pub(crate) fn headers(headers: &http::HeaderMap) -> header::HeaderMap {
    let mut converted = header::HeaderMap::with_capacity(headers.len());
    for (name, value) in headers {
        if let (Ok(name), Ok(mut copy)) =
            (name.as_str().try_into(), header::HeaderValue::from_bytes(value.as_bytes()))
        {
            copy.set_sensitive(value.is_sensitive());
            converted.append(name, copy);
        }
    }
    converted
}
