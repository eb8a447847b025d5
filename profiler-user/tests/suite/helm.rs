//! The chart says what the manifests say.

use std::process::Command;

use serde_json::Value;

use crate::support::cluster::Cluster;
use crate::support::node::DEPLOY;
use crate::support::process::run;
use crate::support::scratch::Scratch;
use crate::support::workload::build_in;

#[test]
fn chart_and_manifests_give_the_same_pods_and_rights() {
    let (cluster, files) = (Cluster::start(), Scratch::new());
    cluster.kubectl(&["create", "namespace", "pilotlight"]).assert_status(0);
    let chart = format!("{DEPLOY}/helm");
    run(Command::new("helm").args(["lint", "--strict", "--set=podMonitor=true", &chart]))
        .assert_status(0);
    let hash = regex::Regex::new(r#"-[a-z0-9]{10}""#).unwrap();
    let accepted = |how: &[&str]| -> Vec<Value> {
        let output = cluster.kubectl(
            &[
                &[
                    "apply",
                    "--dry-run=server",
                    "--validate=strict",
                    "-n",
                    "pilotlight",
                    "-o",
                    "json",
                ],
                how,
            ]
            .concat(),
        );
        let list: Value = serde_json::from_str(&output.assert_status(0).stdout).unwrap();
        list["items"].as_array().unwrap().clone()
    };
    for (components, sys_admin) in [("page", true), ("page, without-sys-admin", false)] {
        build_in(
            files.folder(),
            &format!(
                "cp -r {DEPLOY}/kubernetes/. .; echo a >page/token; echo 'components: [{components}]' >>kustomization.yaml
                helm template -n pilotlight --set sysAdmin={sys_admin} {chart} >charted.yaml"
            ),
        );
        let [plain, charted] =
            [["-k", files.folder()], ["-f", &files.path("charted.yaml")]].map(|how| accepted(&how));
        for kind in
            ["DaemonSet", "Deployment", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"]
        {
            let [plain, charted] = [&plain, &charted].map(|objects| {
                let mut object = objects.iter().find(|it| it["kind"] == kind).unwrap().clone();
                object["metadata"].take();
                // These differ in the hashes by which an edit restarts the pods.
                object
                    .pointer_mut("/spec/template/metadata")
                    .map(|it| it.as_object_mut().unwrap().remove("annotations"));
                hash.replace_all(&format!("{object:#}"), "\"").into_owned()
            });
            assert_eq!(plain, charted);
            assert_eq!(plain.contains("SYS_ADMIN"), kind == "DaemonSet" && sys_admin);
        }
    }
}
