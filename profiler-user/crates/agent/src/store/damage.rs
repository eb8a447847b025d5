//! Tells damage, which only a rebuild mends, from failures that pass, such as a full disk.

use std::fmt;

use rusqlite::{Error, ErrorCode};

#[derive(Debug)]
struct Damage(String);

impl fmt::Display for Damage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Damage {}

pub fn damage(what: impl Into<String>) -> anyhow::Error {
    Damage(what.into()).into()
}

/// `cause` keeps its advice.
pub fn damage_from(cause: anyhow::Error, what: String) -> anyhow::Error {
    cause.context(Damage(what))
}

pub fn is_damage(error: &anyhow::Error) -> bool {
    error.is::<Damage>() || error.chain().any(|cause| cause.downcast_ref().is_some_and(is_unsound))
}

/// Our statements are valid and keep the constraints, so these come only from changed bytes.
fn is_unsound(error: &Error) -> bool {
    match error {
        Error::SqliteFailure(failure, _) => matches!(
            failure.code,
            ErrorCode::DatabaseCorrupt
                | ErrorCode::NotADatabase
                | ErrorCode::ConstraintViolation
                | ErrorCode::TypeMismatch
                | ErrorCode::TooBig
                | ErrorCode::Unknown
        ),
        Error::SqlInputError { .. }
        | Error::InvalidColumnType(..)
        | Error::IntegralValueOutOfRange(..)
        | Error::FromSqlConversionFailure(..)
        | Error::Utf8Error(..)
        | Error::QueryReturnedNoRows => true,
        _ => false,
    }
}

/// By which damage is noticed.
pub fn crc32(bytes: &[u8]) -> [u8; 4] {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum().to_le_bytes()
}
