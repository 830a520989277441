import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdir, open, readdir, rm } from "node:fs/promises";
import { connect, createServer } from "node:net";
import { join } from "node:path";

// Node has no flock, and a file with a process ID means nothing in another container. So each process listens on a
// socket in the directory: the kernel then tells, to anyone who shares the directory, whether its owner still lives.

const PREFIX = "lock-";
/** A socket's path holds about a hundred bytes. */
const LONGEST_DIRECTORY = 80;

/** Makes the directory ours alone, and gives the function that frees it. Of two that ask at once, both may be refused. */
export async function lockDirectory(directory: string): Promise<() => Promise<void>> {
  await mkdir(directory, { recursive: true, mode: 0o700 });
  const handle = await open(directory);
  const path = Buffer.byteLength(directory) > LONGEST_DIRECTORY ? `/proc/self/fd/${handle.fd}` : directory;
  const own = PREFIX + randomBytes(6).toString("hex");
  const server = createServer((socket) => socket.destroy()).unref();
  const unlock = async (): Promise<void> => {
    server.close();
    await handle.close();
  };
  try {
    await once(server.listen(join(path, own)), "listening");
    for (const name of await readdir(directory)) {
      if (!name.startsWith(PREFIX) || name === own) continue;
      if (await isAlive(join(path, name))) throw new Error("another process is using it");
      await rm(join(directory, name), { force: true });
    }
  } catch (error) {
    await unlock();
    throw error;
  }
  return unlock;
}

/** An owner that is frozen, or whose socket we may not open, counts as alive. */
function isAlive(path: string): Promise<boolean> {
  const socket = connect(path);
  return once(socket, "connect")
    .then(
      () => true,
      ({ code }: NodeJS.ErrnoException) => code !== "ECONNREFUSED" && code !== "ENOENT",
    )
    .finally(() => socket.destroy());
}
