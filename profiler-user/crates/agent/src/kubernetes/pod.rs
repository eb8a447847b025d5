//! The few fields of a pod that we read, and the labels that they make.
//! A pod's environment, which may hold secrets, is never decoded.

use std::borrow::Cow;
use std::net::SocketAddr;

use engine::{Facts, MAX_CONTAINERS};
use kube::api::ObjectMeta;
use model::label;
use serde::Deserialize;

/// A pod whose annotation of this name is `false` is never read.
pub const OPT_OUT: &str = "pilotlight/profile";
/// On the API server's copy of a static pod: the UID that the kubelet uses.
const MIRROR: &str = "kubernetes.io/config.mirror";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    ephemeral_containers: Vec<Container>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    #[serde(rename = "podIP")]
    pod_ip: String,
    container_statuses: Vec<Container>,
    init_container_statuses: Vec<Container>,
    ephemeral_container_statuses: Vec<Container>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

/// As it was asked for, or as it runs.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    image: String,
    #[serde(rename = "containerID")]
    id: String,
    ports: Vec<Port>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    name: String,
    container_port: u16,
}

impl kube::Resource for Pod {
    type DynamicType = ();
    type Scope = kube::core::NamespaceResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        "Pod".into()
    }

    fn group((): &()) -> Cow<'_, str> {
        "".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "pods".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// `app.kubernetes.io/name` becomes `pod_label_app_kubernetes_io_name`.
pub fn pod_label_name(key: &str) -> String {
    format!("{}{}", label::OF_PODS, key.replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
}

impl Pod {
    fn annotation(&self, name: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(name).map(String::as_str)
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.as_ref()?.get(key).map(String::as_str)
    }

    /// As its cgroup has it.
    pub fn uid(&self) -> String {
        self.annotation(MIRROR).or(self.metadata.uid.as_deref()).unwrap_or_default().into()
    }

    /// Of its port `http`. A pod that has ended, or whose node has, still shows the address that another may have now.
    pub fn node_and_address(&self) -> (String, Option<SocketAddr>) {
        let port =
            self.spec.containers.iter().flat_map(|it| &it.ports).find(|it| it.name == "http");
        let is_ready = self.metadata.deletion_timestamp.is_none()
            && self.status.conditions.iter().any(|it| it.r#type == "Ready" && it.status == "True");
        let ip = if is_ready { self.status.pod_ip.parse().ok() } else { None };
        let name = match &*self.spec.node_name {
            "" => self.metadata.name.clone().unwrap_or_default(),
            node => node.into(),
        };
        (name, ip.zip(port).map(|(ip, port)| SocketAddr::new(ip, port.container_port)))
    }

    /// The name that people gave, without what controllers add to it.
    fn workload(&self) -> &str {
        const MIN_SCHEDULE_DIGITS: usize = 8;
        let own_name = self.metadata.name.as_deref().unwrap_or_default();
        let mut owners = self.metadata.owner_references.iter().flatten();
        let Some(owner) = owners.find(|owner| owner.controller == Some(true)) else {
            return own_name;
        };
        let hash = self.label("pod-template-hash").or(self.label("rollouts-pod-template-hash"));
        let is_schedule =
            |digits: &str| digits.len() >= MIN_SCHEDULE_DIGITS && digits.parse::<u64>().is_ok();
        match (&*owner.kind, owner.name.rsplit_once('-')) {
            ("ReplicaSet", Some((deployment, ending))) if hash == Some(ending) => deployment,
            ("Job", Some((cron_job, ending))) if is_schedule(ending) => cron_job,
            ("Node", _) => {
                own_name.strip_suffix(&format!("-{}", self.spec.node_name)).unwrap_or(own_name)
            }
            _ => &owner.name,
        }
    }

    /// `chosen` are the keys of the pod's own labels that samples get too.
    pub fn facts(&self, chosen: &[String]) -> Facts {
        let owned = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
        let ObjectMeta { name, namespace, .. } = &self.metadata;
        let usual = [
            (label::NAMESPACE, namespace.as_deref().unwrap_or_default()),
            (label::POD, name.as_deref().unwrap_or_default()),
            (label::WORKLOAD, self.workload()),
            (label::SERVICE_NAME, self.workload()),
        ];
        let chosen =
            chosen.iter().filter_map(|key| Some((pod_label_name(key), self.label(key)?.into())));

        let (spec, status) = (&self.spec, &self.status);
        let asked = || {
            spec.containers.iter().chain(&spec.init_containers).chain(&spec.ephemeral_containers)
        };
        let running = (status.container_statuses.iter())
            .chain(&status.init_container_statuses)
            .chain(&status.ephemeral_container_statuses);
        let containers = running.filter_map(|running| {
            // The status may give a digest alone. While an image is being changed, only it is right.
            let image =
                || asked().find(|asked| asked.name == running.name).map(|asked| &asked.image);
            let tag = tag(&running.image).or_else(|| tag(image()?));
            let labels = [(label::CONTAINER, &*running.name)].into_iter();
            let labels = labels.chain(tag.map(|tag| (label::SERVICE_VERSION, tag)));
            Some((running.id.split_once("://")?.1.to_owned(), labels.map(owned).collect()))
        });
        let refusals = ["false", "no", "off", "0", "disabled"];
        let opts_out = (self.annotation(OPT_OUT))
            .is_some_and(|value| refusals.contains(&&*value.trim().to_lowercase()));
        Facts {
            labels: usual.map(owned).into_iter().chain(chosen).collect(),
            opts_out,
            containers: containers.take(MAX_CONTAINERS).collect(),
        }
    }
}

/// The `1.2` of `registry:5000/team/api:1.2@sha256:…`.
fn tag(image: &str) -> Option<&str> {
    let (name, tag) = image.split('@').next()?.rsplit('/').next()?.split_once(':')?;
    (name != "sha256").then_some(tag)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn workload_is_the_name_that_people_gave() {
        for (kind, owner, expected) in [
            ("ReplicaSet", "api-5d4f", "api"),
            ("ReplicaSet", "api-by-hand", "api-by-hand"),
            ("StatefulSet", "db-main", "db-main"),
            ("Job", "report-29969280", "report"),
            ("Job", "migrate-2", "migrate-2"),
            ("Node", "node-1", "etcd"),
        ] {
            let owner = json!({ "apiVersion": "v1", "kind": kind, "name": owner, "uid": "1", "controller": true });
            let metadata = json!({ "name": "etcd-node-1", "labels": { "pod-template-hash": "5d4f" }, "ownerReferences": [owner] });
            let pod: Pod = serde_json::from_value(
                json!({ "metadata": metadata, "spec": { "nodeName": "node-1" } }),
            )
            .unwrap();
            assert_eq!(pod.workload(), expected, "{kind}");
        }
    }

    #[test]
    fn a_port_or_a_digest_is_no_tag() {
        for (image, expected) in [
            ("host:5000/team/api:1.2@sha256:ab", Some("1.2")),
            ("host:5000/api", None),
            ("api@sha256:ab", None),
            ("sha256:ab", None),
        ] {
            assert_eq!(tag(image), expected, "{image}");
        }
    }
}
