import { describe, test } from "vitest";
import { missing, type Need } from "./programs.ts";

/** A `describe` for tests that need these things. Without them it skips and says why, or fails under CI=true. */
export async function describeWith(...needs: Need[]) {
  const absent = await missing(...needs);
  return (name: string, body: () => void) => {
    const reason = `"${name}" needs ${absent.join(", and ")}`;
    if (absent.length === 0) {
      describe(name, body);
    } else if (process.env.CI === "true") {
      test(name, () => {
        throw new Error(reason);
      });
    } else {
      process.stderr.write(`Skipped: ${reason}\n`);
      describe.skip(name, body);
    }
  };
}
