//! A real kube-apiserver and etcd, on loopback.

use std::net::TcpListener;
use std::process::Command;

use serde_json::{Value, json};

use super::machine::GATE;
use super::process::{Finished, Process, run};
use super::scratch::Scratch;
use super::wait;
use super::workload::build_in;

/// No other test takes ports here, so ours stay free while their servers start or restart.
const ADDRESS: &str = "127.0.0.2";

pub struct Cluster {
    server: Option<Process>,
    _etcd: Process,
    ports: [u16; 3],
    pub files: Scratch,
}

impl Cluster {
    pub fn start() -> Self {
        let (files, listeners) =
            (Scratch::new(), [(); 3].map(|()| TcpListener::bind((ADDRESS, 0)).unwrap()));
        let ports @ [_, clients, peers] =
            listeners.map(|listener| listener.local_addr().unwrap().port());
        build_in(
            files.folder(),
            &format!("openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=cluster \
                -addext subjectAltName=IP:{ADDRESS},IP:{GATE} -addext basicConstraints=critical,CA:FALSE -out crt -keyout key
            echo admin-token,admin,1,system:masters >tokens"),
        );
        let options = format!(
            "--data-dir=etcd --listen-client-urls=http://{ADDRESS}:{clients} --advertise-client-urls=http://{ADDRESS}:{clients} \
             --listen-peer-urls=http://{ADDRESS}:{peers} --initial-advertise-peer-urls=http://{ADDRESS}:{peers} \
             --initial-cluster=default=http://{ADDRESS}:{peers}"
        );
        let etcd = Process::spawn(
            Command::new("etcd").current_dir(files.folder()).args(options.split(' ')),
        );
        let mut cluster = Self { server: None, _etcd: etcd, ports, files };
        cluster.kubeconfig("admin", "admin-token");
        cluster.start_server();
        // Admission asks for it, and a controller may not be there to make it.
        cluster.kubectl(&["create", "serviceaccount", "default"]).assert_status(0);
        cluster
    }

    pub fn address(&self) -> (&'static str, u16) {
        (ADDRESS, self.ports[0])
    }

    /// What turns a DaemonSet into pods on a node.
    pub fn start_controllers(&self) -> [Process; 2] {
        let own = [
            "kube-scheduler",
            "kube-controller-manager --root-ca-file=crt --service-account-private-key-file=key --node-monitor-grace-period=10m",
        ];
        own.map(|line| {
            let words = Vec::from_iter(line.split(' '));
            let usual = ["--kubeconfig=admin", "--leader-elect=false", "--secure-port=0"];
            Process::spawn(
                Command::new(words[0])
                    .current_dir(self.files.folder())
                    .args(&words[1..])
                    .args(usual),
            )
        })
    }

    pub fn start_server(&mut self) {
        let [port, etcd, _] = self.ports;
        // Pods find the server at the first address of the services' range.
        let options = format!(
            "--etcd-servers=http://{ADDRESS}:{etcd} --bind-address={ADDRESS} --advertise-address={ADDRESS} \
             --secure-port={port} --endpoint-reconciler-type=none --tls-cert-file=crt --tls-private-key-file=key \
             --token-auth-file=tokens --authorization-mode=RBAC --service-account-issuer=https://{ADDRESS} \
             --service-account-key-file=key --service-account-signing-key-file=key \
             --service-cluster-ip-range=10.0.2.96/28 --allow-privileged"
        );
        let server = Process::spawn(
            Command::new("kube-apiserver")
                .current_dir(self.files.folder())
                .args(options.split(' ')),
        );
        wait::until("the API server", || {
            assert!(!server.has_ended(), "the API server ended");
            std::thread::sleep(std::time::Duration::from_millis(400));
            self.kubectl(&["get", "--raw", "/readyz"]).status.success()
        });
        self.server = Some(server);
    }

    pub fn kill_server(&mut self) {
        self.server = None;
    }

    /// Writes a file for `KUBECONFIG`, and returns its path.
    pub fn kubeconfig(&self, name: &str, token: &str) -> String {
        let cluster = json!({ "server": format!("https://{ADDRESS}:{}", self.ports[0]), "certificate-authority": self.files.path("crt") });
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{ "name": name, "cluster": cluster }],
            "users": [{ "name": name, "user": { "token": token } }],
            "contexts": [{ "name": name, "context": { "cluster": name, "user": name } }],
        });
        self.files.write(name, config.to_string())
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Finished {
        run(self.client("kubectl").args(arguments))
    }

    pub fn client(&self, program: &str) -> Command {
        let mut client = Command::new(program);
        client.env("KUBECONFIG", self.files.path("admin")).env("HOME", self.files.folder());
        client
    }

    /// Returns its UID.
    pub fn create(&self, object: &Value) -> String {
        let file = self.files.write("object.json", object.to_string());
        self.kubectl(&["create", "-f", &file, "-o", "jsonpath={.metadata.uid}"])
            .assert_status(0)
            .stdout
            .clone()
    }
}
