import { type FSWatcher, statSync, watch } from "node:fs";
import { pause } from "../../loop/pause.ts";

/** Half of the second within which a change must show. */
const CHECK_MS = 500;

/**
 * Tells of each change in a directory that may not exist yet, or be replaced. The name is null when anything may have
 * changed. Where the system has no inotify watch to spare, that is at every check.
 */
export async function watchDirectory(
  path: string,
  changed: (name: string | null) => void,
  signal: AbortSignal,
): Promise<void> {
  let watcher: FSWatcher | undefined;
  let watched: string | null | undefined;
  while (!signal.aborted) {
    const current = identify(path);
    if (current !== watched) {
      watcher?.close();
      watched = current;
      const retry = (): void => {
        watched = undefined;
      };
      try {
        if (current !== null) watcher = watch(path, (_event, name) => changed(name)).on("error", retry);
      } catch {
        retry();
      }
      changed(null);
    }
    await pause(CHECK_MS, signal);
  }
  watcher?.close();
}

function identify(path: string): string | null {
  try {
    const stats = statSync(path, { throwIfNoEntry: false });
    // A new directory often gets the inode of the one just removed.
    return stats ? `${stats.dev} ${stats.ino} ${stats.birthtimeMs}` : null;
  } catch {
    return null;
  }
}
