import type { Machine } from "./machine.ts";

// A listener and a probe for TCP that cost a few milliseconds. In a virtual machine, `packets.js` takes seconds to start.

/** A task's `command` and `args`, for any driver. It answers on the port, in both families. */
export const lightListener = (port: number | string) => ({
  command: "/bin/busybox",
  args: ["nc", "-ll", "-p", String(port), "-e", "/bin/busybox", "echo", "open"],
});

/** A shell command that prints `open` if a listener answers in time, and otherwise `closed`. */
export const lightProbe = (ip: string, port: number | string, seconds = 2) =>
  `[ -n "$(/bin/busybox nc -w ${seconds} ${ip} ${port} </dev/null 2>/dev/null)" ] && echo open || echo closed`;

/** The cgroup v2 path of a running task, of any driver. Its environment gives it away. */
export async function cgroupOfTask(machine: Machine, allocId: string, task = "main") {
  const script = `for file in $(grep -lsxz NOMAD_ALLOC_ID=$0 /proc/[0-9]*/environ); do
    if grep -qsxz "NOMAD_TASK_NAME=$1" $file; then sed -n s/^0:://p \${file%/*}/cgroup; exit; fi
  done; echo "No process of $0 runs" >&2; exit 1`;
  return (await machine.run(["sh", "-c", script, allocId, task])).trim();
}

/** The words that put a command in a cgroup, so that its sockets count as those of the task there. */
export function inCgroup(path: string) {
  // A machine that is not virtual has only its own part of the hierarchy mounted.
  const script = `while read -r _ _ _ root point rest; do
    case $rest in *"- cgroup2 "*) directory=$point/\${0#"$root"} ;; esac
  done < /proc/self/mountinfo; echo $$ > "\${directory:?no cgroup v2}/cgroup.procs"; exec "$@"`;
  return ["sh", "-ec", script, path];
}
