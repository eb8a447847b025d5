//! The name and version that a process declares, in its environment or its process context, and
//! the keys of its threads' contexts.

use percent_encoding::percent_decode_str;
use prost::Message;

use super::name::Service;

/// All that is looked at of an environment.
pub const VARIABLES: [&str; 11] = [
    "OTEL_SERVICE_NAME",
    "OTEL_RESOURCE_ATTRIBUTES",
    "DD_SERVICE",
    "DD_VERSION",
    "FLASK_APP",
    "RELEASE_NAME",
    "RELEASE_VSN",
    "REL_NAME",
    "REL_VSN",
    "npm_package_name",
    "npm_package_version",
];

const NAME: &str = "service.name";
const VERSION: &str = "service.version";
/// How OpenTelemetry's libraries start the name of a service that was given none.
const UNNAMED: &str = "unknown_service";

pub struct Environment<'a>(pub &'a str);

impl Environment<'_> {
    /// Empty where it is not set.
    pub fn get(&self, name: &str) -> &str {
        debug_assert!(VARIABLES.contains(&name));
        let mut entries = self.0.split('\0');
        entries.find_map(|entry| entry.strip_prefix(name)?.strip_prefix('=')).unwrap_or_default()
    }

    /// A program that changes its title moves the variables away, and takes their room.
    pub fn is_overwritten(&self) -> bool {
        self.0.split_terminator('\0').any(|entry| !entry.contains('='))
    }

    /// Best first.
    pub fn declared(&self) -> [Service; 3] {
        let attribute = |wanted| {
            let pairs = self.get("OTEL_RESOURCE_ATTRIBUTES").rsplit(',');
            let found =
                pairs.filter_map(|pair| pair.split_once('=')).find(|(key, _)| key.trim() == wanted);
            percent_decode_str(found.map_or("", |(_, value)| value)).decode_utf8_lossy()
        };
        [
            Service::new(self.get("OTEL_SERVICE_NAME"), ""),
            Service::new(&attribute(NAME), &attribute(VERSION)),
            Service::new(self.get("DD_SERVICE"), self.get("DD_VERSION")),
        ]
    }
}

/// The fields that we read of OpenTelemetry's `ProcessContext`.
#[derive(Message)]
struct Context {
    #[prost(message, optional, tag = "1")]
    resource: Option<Resource>,
    #[prost(message, repeated, tag = "2")]
    attributes: Vec<Attribute>,
}

#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = "1")]
    attributes: Vec<Attribute>,
}

#[derive(Message)]
struct Attribute {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, optional, tag = "2")]
    value: Option<Text>,
}

#[derive(Message)]
struct Text {
    #[prost(string, tag = "1")]
    text: String,
    #[prost(message, optional, tag = "5")]
    list: Option<List>,
}

#[derive(Message)]
struct List {
    #[prost(message, repeated, tag = "1")]
    values: Vec<Text>,
}

fn value_of<'a>(attributes: &'a [Attribute], key: &str) -> Option<&'a Text> {
    attributes.iter().find(|attribute| attribute.key == key)?.value.as_ref()
}

/// The names that a thread's attributes refer to by their places.
pub fn thread_keys(payload: &[u8]) -> Option<Vec<String>> {
    let attributes = Context::decode(payload).ok()?.attributes;
    let keys = &value_of(&attributes, "threadlocal.attribute_key_map")?.list.as_ref()?.values;
    Some(keys.iter().take(usize::from(u8::MAX) + 1).map(|key| key.text.clone()).collect())
}

pub fn published(payload: &[u8]) -> Option<Service> {
    let attributes = Context::decode(payload).ok()?.resource?.attributes;
    let [name, version] =
        [NAME, VERSION].map(|key| value_of(&attributes, key).map_or("", |value| &value.text));
    Some(Service::new(if name.starts_with(UNNAMED) { "" } else { name }, version))
}
