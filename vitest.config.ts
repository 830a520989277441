import { defineConfig } from "vitest/config";
import { SlowFirst } from "./test/lab/sequencer.ts";

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    reporters: ["default", "./test/lab/failures-reporter.ts"],
    globalSetup: "test/lab/global-setup.ts",
    // Longer than the lab's own waits, whose failures say what was missing.
    testTimeout: 150_000,
    hookTimeout: 180_000,
    // Tests on real programs mostly wait, so more files than cores can run at once.
    maxWorkers: 3,
    // Each file would otherwise optimise the WebAssembly of undici's parser anew.
    execArgv: ["--liftoff-only"],
    sequence: { sequencer: SlowFirst },
  },
});
