import { dirname } from "node:path";
import { macvlan } from "../lab/cni.ts";
import { IMAGE, importImage } from "../lab/docker.ts";
import { program, until, VIRTUAL_TIMEOUT_MS } from "../lab/index.ts";

/** Not the default, so that it has to be found. */
export const DATA_DIR = "/var/lib/nomad";

/** A virtual machine on which systemd runs Docker and a Nomad client, as their packages set them up. */
export async function startSystemdNode(nomad, name) {
  const machine = await nomad.lab.virtualMachine(name);
  const sh = (script, env) => machine.run(["sh", "-ec", script], env);
  const range = { subnet: nomad.lab.hostAddress.replace(/\d+$/, "0/24") };
  const [rangeStart, rangeEnd] = [200, 250].map((n) => nomad.lab.hostAddress.replace(/\d+$/, n));
  const plugins = [macvlan({ ...range, rangeStart, rangeEnd })];
  const files = {
    "/etc/nomad.d/nomad.hcl": `
      name     = "${name}"
      data_dir = "${DATA_DIR}"
      disable_update_check = true
      advertise { http = "${machine.address}" }
      acl { enabled = ${Boolean(nomad.token)} }
      consul { address = "unix:///no-consul", auto_advertise = false, client_auto_join = false }
      client {
        enabled  = true
        servers  = ["${nomad.servers[0].rpcAddress}"]
        cni_path = "${dirname(await program("macvlan"))}"
        network_interface = "eth0"
        cpu_total_compute = 100000
        memory_total_mb   = 100000
        options {
          "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean"
          "driver.allowlist"     = "raw_exec,docker"
        }
      }
      plugin "raw_exec" { config { enabled = true } }
      plugin "docker" { config { infra_image = "${IMAGE}", gc { image = false } } }`,
    // The lab gives the machine its address only after the boot.
    "/etc/systemd/system/nomad.service": `[Service]
      ExecStartPre=sh -c 'until ip address show eth0 | grep -q ${machine.address}; do sleep 1; done'
      ExecStart=${await program("nomad")} agent -config /etc/nomad.d
      KillMode=process
      KillSignal=SIGINT
      Restart=on-failure
      TimeoutStartSec=infinity
      [Install]
      WantedBy=multi-user.target`,
    "/etc/docker/daemon.json": '{"storage-driver": "vfs"}',
    "/opt/cni/config/lan.conflist": JSON.stringify({ cniVersion: "0.4.0", name: "lan", plugins }),
  };
  for (const [path, text] of Object.entries(files)) {
    await sh(`install -D -m 644 ${machine.write("draft", `${text}\n`)} ${path}`);
  }
  await sh("systemctl enable --now docker nomad");
  await importImage(machine, "/var/run/docker.sock");

  /** Resolves once Nomad answers here, and can run containers. */
  const isReady = () =>
    until(
      async () => {
        const headers = { "X-Nomad-Token": nomad.token };
        const { stats } = await (await fetch(`http://${machine.address}:4646/v1/agent/self`, { headers })).json();
        const { Status, Drivers } = await nomad.api.get(`/v1/node/${stats.client.node_id}`);
        return Status === "ready" && Drivers.docker.Healthy;
      },
      `${name} to be ready`,
      VIRTUAL_TIMEOUT_MS,
    );
  await isReady();
  return { machine, sh, isReady };
}
