//! A cluster whose one node is a machine with a real kubelet and containerd.

use serde_json::Value;

use super::cluster::Cluster;
use super::machine::{GATE, Machine, prepared};
use super::process::Process;

pub const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");

/// Ours from its Dockerfile, one with the runtimes and their programs, and the pods' first process.
const BUILD_IMAGES: &str = r#"
    image() {
        name=$1; shift
        buildah="buildah --root $PWD/../images --runroot $PWD/../running --storage-driver vfs"
        $buildah bud --quiet --isolation chroot --tag "docker.io/library/$name" "$@"
        $buildah push --quiet "docker.io/library/$name" "docker-archive:${name%:*}.tar:docker.io/library/$name"
    }
    image pilotlight:0.1.0 --file $DEPLOY/Dockerfile $DIST
    mkdir ../pause ../shop
    cp /bin/busybox ../pause
    printf 'FROM scratch\nCOPY busybox /\nENTRYPOINT ["/busybox", "sleep", "9999999"]\n' >../pause/Dockerfile
    image pause:1 ../pause
    cp -a $RUNTIMES ../shop/root
    ln -s usr/lib usr/lib64 ../shop/root
    cp $SOURCES/cart.py ../shop/root
    javac -d ../shop/root $SOURCES/Cart.java
    printf 'FROM scratch\nCOPY root /\n' >../shop/Dockerfile
    image shop:1.4 ../shop
    CGO_ENABLED=0 go build -o cart $SOURCES/cart.go
    cp $SOURCES/openers.py ."#;

/// Pods have addresses in QEMU's own network, so they need no translation.
const START: &str = r#"
    sysctl -q net.ipv4.ip_forward=1 net.ipv4.conf.eth0.proxy_arp=1 net.ipv4.neigh.eth0.proxy_delay=0
    mkdir -p /etc/cni/net.d
    echo '{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp",
        "ipam": {"type": "host-local", "subnet": "10.0.3.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}' >/etc/cni/net.d/pods.conflist
    cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/library/pause:1"
cni.bin_dir = "/usr/lib/cni"
containerd.runtimes.runc = {runtime_type = "io.containerd.runc.v2", options = {SystemdCgroup = true}}
END
    systemctl start containerd
    for image in /opt/*.tar; do ctr -n k8s.io images import $image; done
    cat >/etc/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: systemd
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
runtimeRequestTimeout: 5m
tlsCertFile: /opt/crt
tlsPrivateKeyFile: /opt/key
END
    systemd-run --quiet --unit kubelet kubelet --config /etc/kubelet.yaml --kubeconfig /opt/kubeconfig --housekeeping-interval 5m"#;

pub struct Node {
    pub machine: Machine,
    _controllers: [Process; 2],
    pub cluster: Cluster,
}

impl Node {
    pub fn start() -> Self {
        let cluster = Cluster::start();
        let (address @ (host, port), folder) = (cluster.address(), cluster.files.folder());
        let script = format!(
            "DEPLOY={DEPLOY} DIST={} RUNTIMES={}\n{BUILD_IMAGES}
            cp {folder}/crt {folder}/key .
            sed 's|{host}:{port}|{GATE}|; s|{folder}|/opt|' {folder}/admin >kubeconfig",
            prepared("../dist"),
            prepared("runtimes")
        );
        let machine = Machine::boot(&script, 2, Some(address));
        machine.run(START);
        Self { machine, _controllers: cluster.start_controllers(), cluster }
    }

    /// Waits until there is just one pod of that name, and it is ready.
    pub fn pod(&self, namespace: &str, name: &str) -> Value {
        let selector = format!("app.kubernetes.io/name={name}");
        self.machine.until_ok(&format!("the pod {name}"), || {
            let listed = self
                .cluster
                .kubectl(&["get", "pods", "-n", namespace, "-l", &selector, "-o", "json"]);
            let pods: Value = serde_json::from_str(&listed.assert_status(0).stdout).unwrap();
            match &pods["items"].as_array().unwrap()[..] {
                [pod]
                    if pod["status"]["containerStatuses"][0]["ready"] == true
                        && pod["metadata"]["deletionTimestamp"].is_null() =>
                {
                    Ok(pod.clone())
                }
                _ => Err(self.cluster.kubectl(&["get", "pods,events", "-A"]).stdout),
            }
        })
    }

    /// Waits until the agents have been replaced.
    pub fn rolled_out(&self, namespace: &str) -> Value {
        self.machine.until_ok("the update", || {
            let status = self
                .cluster
                .kubectl(&[
                    "rollout",
                    "status",
                    "--watch=false",
                    "-n",
                    namespace,
                    "daemonset/pilotlight",
                ])
                .stdout;
            if status.contains("successfully") {
                Ok(())
            } else {
                Err(status + &self.cluster.kubectl(&["get", "pods,events", "-A"]).stdout)
            }
        });
        self.pod(namespace, "pilotlight")
    }

    /// The body of a pod's answer, from the node. `query` has lines such as `match=pod="a"`.
    pub fn get(
        &self,
        pod: &Value,
        token: &str,
        route: &str,
        query: &str,
    ) -> Result<String, String> {
        let ip = pod["status"]["podIP"].as_str().unwrap();
        let pairs = String::from_iter(
            query.lines().map(|pair| format!(" --data-urlencode '{}'", pair.trim())),
        );
        self.machine.attempt(&format!(
            "curl -sSG --fail-with-body -H 'Authorization: Bearer {token}' {ip}:7411{route}{pairs}"
        ))
    }
}
