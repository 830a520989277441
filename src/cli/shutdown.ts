import { setMaxListeners } from "node:events";

/** Aborts on the first SIGTERM or SIGINT. A second one of the same kind ends the process at once. */
export function shutdownSignal(): AbortSignal {
  const controller = new AbortController();
  setMaxListeners(0, controller.signal);
  for (const name of ["SIGTERM", "SIGINT"]) process.once(name, () => controller.abort());
  return controller.signal;
}
