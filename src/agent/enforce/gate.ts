import { existsSync, mkdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { NftError, transact } from "../../nftables/nft.ts";
import { changes } from "../../nftables/table.ts";
import { ALLOCATION_ID } from "../probes/names.ts";
import { gateFiles } from "./gate-check.ts";
import { closedDirections, readNewcomer } from "./newcomer.ts";
import { grantsIn, reservedAgainst } from "./reuse.ts";
import { type Directories, type Knowledge, loadRules, rulesPath } from "./saved-rules.ts";
import { CLOSED } from "./tables/builder.ts";
import { WORKLOAD_TABLE, workloadTable } from "./tables/workload.ts";

// The gate is a CNI plugin, so it runs before a namespace has an address or a task. It needs neither the agent nor the
// service: it closes a governed allocation by the rules that the agent last saved, and the agent opens it.

/** On a new node the agent may be starting at the same time as the first allocations. */
const FIRST_RULES_WITHIN_MS = 20_000;

/** Closes the namespace at `path`, if that allocation must start closed. Throws if the allocation must not start. */
export async function gate(directories: Directories, id: string, path: string): Promise<void> {
  // Something other than Nomad may use the same plugins.
  if (!ALLOCATION_ID.test(id)) return;
  const { rules, unconfirmed } = await savedRules(directories.own);
  const closed = closedDirections(readNewcomer(directories.nomadState, id), rules.governed);
  const table = workloadTable({
    ingress: closed.includes("ingress") ? CLOSED : null,
    egress: closed.includes("egress") ? CLOSED : null,
    heldBack: reservedAgainst(id, grantsIn(rules, unconfirmed)),
    keptFrom: { addresses: [], ports: [] },
    // The node is not admitted either, until the agent has set up the guard that tells it from its allocations.
    node: [],
  });
  if (table !== null) {
    const commands = [`create table inet ${WORKLOAD_TABLE}`, ...changes(WORKLOAD_TABLE, null, table).commands];
    await transact(commands, { path, inode: statSync(path).ino }).catch((error: unknown) => {
      // The agent came first, and knows at least as much.
      if (!(error instanceof NftError && error.message.includes("File exists"))) throw error;
    });
  }
}

async function savedRules(directory: string): Promise<Knowledge> {
  for (const giveUpAt = performance.now() + FIRST_RULES_WITHIN_MS; performance.now() < giveUpAt; await sleep(100)) {
    const rules = loadRules(directory);
    if (rules !== null) return rules;
  }
  throw new Error(`there is no ${rulesPath(directory)}: run \`allocwatch agent --enforce\` here, or remove the gate`);
}

/**
 * Writes the plugin, and gives its path. Nomad's `bridge` has a fixed list of plugins, of which the first is `loopback`.
 * So ours takes that name, in an earlier directory of `cni_path`, and hands on to the real one.
 */
export function installGate(pluginDirectory: string, ownDirectory: string, command: string[]): string {
  const path = join(pluginDirectory, "loopback");
  if (existsSync(path) && !readFileSync(path, "latin1").includes("allocwatch gate")) {
    throw new Error(`${path} is the real plugin: give a directory of the gate's own, such as /opt/cni/allocwatch`);
  }
  const { marker, passed } = gateFiles(ownDirectory);
  const script = `#!/bin/sh
# The allocwatch gate: closes a governed allocation before its first task runs. Written by \`allocwatch gate --install\`.
marker=${quoted(marker)} passed=${quoted(passed)}
mkdir -p "$passed"
case $CNI_COMMAND in
  # Nomad runs each plugin in cni_path when it starts, which tells the agent that this one is in use.
  "") echo "$0" >"$marker"; exit ;;
  ADD)
    ${command.map(quoted).join(" ")} </dev/null || exit
    [ -e "$marker" ] || echo "$0" >"$marker"
    : >"$passed/$CNI_CONTAINERID" ;;
  DEL) rm -f "$passed/$CNI_CONTAINERID" ;;
esac
IFS=:
for directory in $CNI_PATH; do
  if [ -x "$directory/loopback" ] && ! [ "$directory/loopback" -ef "$0" ]; then exec "$directory/loopback"; fi
done
echo '{"code": 100, "msg": "allocwatch gate: cni_path has no loopback plugin to hand on to"}'
exit 1
`;
  mkdirSync(pluginDirectory, { recursive: true });
  writeFileSync(path, script, { mode: 0o755 });
  return path;
}

function quoted(word: string): string {
  return `'${word.replaceAll("'", "'\\''")}'`;
}
