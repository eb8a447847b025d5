//! What differs between back ends.

use model::Profile;

use super::pieces::{self, Labelling, Labels, Piece};
use super::{otlp, pyroscope};

pub enum Protocol {
    Pyroscope,
    Otlp {
        /// Attributes for every resource, beneath those from labels.
        resource: Labels,
        is_compressed: bool,
    },
}

impl Protocol {
    /// As in options and metrics.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Pyroscope => "pyroscope",
            Self::Otlp { .. } => "otlp",
        }
    }

    pub fn route(&self) -> &'static str {
        match self {
            Self::Pyroscope => "/push.v1.PusherService/Push",
            Self::Otlp { .. } => "/v1development/profiles",
        }
    }

    pub(super) fn headers(&self) -> &'static [(&'static str, &'static str)] {
        const OTLP_TYPE: (&str, &str) = ("content-type", "application/x-protobuf");
        match self {
            Self::Pyroscope => {
                &[("content-type", "application/proto"), ("connect-protocol-version", "1")]
            }
            Self::Otlp { is_compressed: true, .. } => &[OTLP_TYPE, ("content-encoding", "gzip")],
            Self::Otlp { .. } => &[OTLP_TYPE],
        }
    }

    /// The pieces of each request. One window always gives the same.
    pub(super) fn plan(&self, window: &Profile, labelling: &Labelling) -> Vec<Vec<Piece>> {
        pieces::plan(window, |labels| match self {
            Self::Pyroscope => pyroscope::series_labels(window, labels, labelling),
            Self::Otlp { resource, .. } => {
                otlp::resource_attributes(window, labels, resource, labelling)
            }
        })
    }

    pub(super) fn encode(
        &self,
        window: &Profile,
        pieces: &[Piece],
        labelling: &mut Labelling,
    ) -> Vec<u8> {
        match self {
            Self::Pyroscope => pyroscope::encode(window, pieces, labelling),
            Self::Otlp { is_compressed: true, .. } => {
                pieces::gzip(&otlp::encode(window, pieces, labelling))
            }
            Self::Otlp { .. } => otlp::encode(window, pieces, labelling),
        }
    }
}
