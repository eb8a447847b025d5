//! A request that gets an error: a status, and `{"error": "..."}`.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use model::{causes, find_problem};

use crate::history::Unanswered;

pub struct Refusal {
    status: StatusCode,
    message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

/// What a route gives.
pub type Outcome<T = Response> = Result<T, Refusal>;

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        match find_problem(&error) {
            Some(_) if error.is::<Unanswered>() => {
                Self::new(StatusCode::BAD_GATEWAY, causes(&error))
            }
            Some(found) => Self::bad_request(format!("{}; {}", causes(&error), found.advice)),
            None => Self::new(StatusCode::INTERNAL_SERVER_ERROR, causes(&error)),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let hint = match self.status {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::TOO_MANY_REQUESTS => Some([(header::RETRY_AFTER, "5")]),
            _ => None,
        };
        (self.status, hint, Json(serde_json::json!({ "error": self.message }))).into_response()
    }
}
