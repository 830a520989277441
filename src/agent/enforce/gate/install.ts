import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { gateFiles } from "./check.ts";

// What Nomad, Docker and Podman run are shell scripts, so that only a start pays for starting our program.

const SIGNATURE = "allocwatch gate";

/** Paths inside the gate's directory. Nomad runs every file at its top, so the containers' files are below it. */
export const GATE_PATHS = { docker: "docker/runtime", podmanHooks: "podman" };

/** Nomad's own, which setting `cni_path` replaces. */
export const DEFAULT_CNI_PATH = "/opt/cni/bin:/usr/libexec/cni";

export interface GateScript {
  path: string;
  content: string;
  mode: number;
}

/** `command` runs `allocwatch gate` for this node. */
export function installGate(directory: string, ownDirectory: string, command: string[]): void {
  const scripts = gateScripts(directory, ownDirectory, command);
  const foreign = scripts.find(
    ({ path, content }) =>
      content.includes(SIGNATURE) &&
      existsSync(path) &&
      !readFileSync(path, "latin1").slice(0, 200).includes(SIGNATURE),
  );
  if (foreign !== undefined) {
    throw new Error(
      `${foreign.path} is another program: give a directory of the gate's own, such as /opt/cni/allocwatch`,
    );
  }
  for (const script of scripts) replace(script);
}

export function gateScripts(directory: string, ownDirectory: string, command: string[]): GateScript[] {
  const { marker, passed } = gateFiles(ownDirectory);
  // On a full disk the notes for the agent cannot be written, which must not stop a task.
  const preamble = `#!/bin/sh
# Part of the ${SIGNATURE}, which holds a task back until its network policy is in force.
export PATH="\${PATH:+$PATH:}/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
marker=${quoted(marker)} passed=${quoted(passed)}
gate() { ${command.map(quoted).join(" ")} "$@"; }
note_pass() { { [ -d "$passed" ] || mkdir -p "$passed"; true >"$passed/$1"; } 2>/dev/null; }
note_use() { { mkdir -p "$passed"; echo "$0" >"$marker"; } 2>/dev/null; }
`;
  const hook = join(directory, GATE_PATHS.podmanHooks, "hook");
  const scripts = {
    [join(directory, "allocwatch")]: OWN_PLUGIN,
    [join(directory, "portmap")]: PORTMAP,
    [join(directory, "loopback")]: LOOPBACK,
    [join(directory, GATE_PATHS.docker)]: DOCKER_RUNTIME,
    [hook]: PODMAN_HOOK,
  };
  const hooks = ["createRuntime", "poststop"].map((stage) => {
    const settings = { version: "1.0.0", hook: { path: hook, args: [hook, stage] }, when: { always: true } };
    const content = `${JSON.stringify({ ...settings, stages: [stage] }, null, 2)}\n`;
    return { path: join(directory, GATE_PATHS.podmanHooks, `allocwatch-${stage}.json`), content, mode: 0o644 };
  });
  return [
    ...Object.entries(scripts).map(([path, text]) => ({ path, content: preamble + text, mode: 0o755 })),
    ...hooks,
  ];
}

/** What stands in for the gate once it has been removed, for running allocations and containers that still name it. */
export function idleScripts(): { plugin: string; runtime: string } {
  const preamble = `#!/bin/sh\n# Left by \`allocwatch uninstall\`, in place of the ${SIGNATURE}.\n`;
  return { plugin: `${preamble}cat >/dev/null\n`, runtime: `${preamble}${NEXT_RUNTIME}\nexec "$runtime" "$@"\n` };
}

const NEXT_RUNTIME = `runtime=runc
case $1 in --runtime=*) runtime=\${1#*=}; shift ;; esac`;

const CNI_FUNCTIONS = `
add() {
  [ -s "$marker" ] || note_use
  note_pass "$CNI_CONTAINERID"
  printf %s "$config" | gate --as cni
}
# Prints the gate's answer only if it is an error.
add_quietly() { answer=$(add) || { printf '%s\\n' "$answer"; exit 1; }; }
# Runs the plugin whose name this script has taken.
real() {
  IFS=:
  for directory in $CNI_PATH; do
    plugin=$directory/\${0##*/}
    if [ -x "$plugin" ] && ! [ "$plugin" -ef "$0" ]; then printf %s "$config" | "$plugin"; return; fi
  done
  echo "{\\"code\\": 100, \\"msg\\": \\"allocwatch gate: cni_path has no \${0##*/} plugin to hand on to\\"}"
  return 1
}

# Nomad runs each plugin in cni_path when it starts, which tells the agent that the gate is in use.
if [ -z "$CNI_COMMAND" ]; then note_use; exit 0; fi
if [ "$CNI_COMMAND" = DEL ]; then rm -f "$passed/$CNI_CONTAINERID"; fi
config=$(cat)
`;

/** For the end of a network's own list. It has nothing to CHECK, so it can be added under running allocations. */
const OWN_PLUGIN = `${CNI_FUNCTIONS}
case $CNI_COMMAND in
  ADD) add ;;
  VERSION) echo '{"cniVersion": "1.1.0", "supportedVersions": ["0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"]}' ;;
esac
`;

/** Nomad's list of plugins for `bridge` is fixed. The gate takes the name of one that runs once there is an address. */
const PORTMAP = `${CNI_FUNCTIONS}
if [ "$CNI_COMMAND" != ADD ]; then real; exit; fi
result=$(real) || { printf '%s\\n' "$result"; exit 1; }
add_quietly
printf '%s\\n' "$result"
`;

/**
 * A list that begins with `loopback` runs the gate through this name. The real plugin's CHECK fails wherever it
 * did not run the ADD, and Nomad would then end the allocation.
 */
const LOOPBACK = `${CNI_FUNCTIONS}
case $CNI_COMMAND,$config in
  CHECK,*) exit 0 ;;
  # Nomad's bridge, which has portmap further on.
  ADD,*'"name":"nomad"'*) ;;
  ADD,*) add_quietly ;;
esac
real
`;

const CONTAINER_FUNCTIONS = `
# Even a gate that cannot run must not stop a container that is not Nomad's.
is_foreign() { grep -q NOMAD_ALLOC_ID= "$1/config.json"; [ $? = 1 ]; }
`;

/**
 * Docker calls `runtime OPTIONS… create … ID`, connects the container, and then calls `runtime OPTIONS… start ID`,
 * both in the container's bundle.
 */
const DOCKER_RUNTIME = `${CONTAINER_FUNCTIONS}
${NEXT_RUNTIME}
command= id=
for word; do
  case $word in create | start | delete) command=\${command:-$word} ;; esac
  id=$word
done

state() {
  for word; do
    shift
    if [ "$word" = start ]; then word=state; fi
    set -- "$@" "$word"
  done
  "$runtime" "$@"
}

case $command in
  start)
    # One that joins another container's network has no namespace to close.
    if ! grep -qs '"type":"network","path":"/proc/' config.json; then
      note_pass "$id"
      state "$@" | gate --as docker || is_foreign . || exit 1
    fi ;;
  delete) rm -f "$passed/$id" ;;
esac
exec "$runtime" "$@"
`;

/** An OCI hook reads the container's state. Podman without root runs the same hooks, and has no network of its own. */
const PODMAN_HOOK = `${CONTAINER_FUNCTIONS}
[ -O / ] || exit 0
state=$(cat)
field() { rest=\${state#*\\"$1\\":\\"}; printf %s "\${rest%%\\"*}"; }
if [ "$1" = poststop ]; then rm -f "$passed/$(field id)"; exit 0; fi
note_pass "$(field id)"
printf %s "$state" | gate --as podman || is_foreign "$(field bundle)"
`;

/** A shell reads its script as it goes, so one that is running must keep the old file. */
function replace({ path, content, mode }: GateScript): void {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(`${path}.new`, content, { mode, flush: true });
  renameSync(`${path}.new`, path);
}

function quoted(word: string): string {
  return `'${word.replaceAll("'", "'\\''")}'`;
}
