//! A function's lines with their text. A profile and a function come in; an [`Annotation`] of each
//! of its files goes out, with text only where that can be the text that ran.

mod annotation;
mod checkout;
mod finder;
mod fit;

pub use annotation::Annotation;
pub use finder::SourceFinder;
