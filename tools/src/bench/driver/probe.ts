// Loaded into an agent with --import. On SIGUSR2 it collects garbage and writes down what is left.
import { subscribe } from 'node:diagnostics_channel';
import { openSync, renameSync, writeFileSync } from 'node:fs';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { getHeapCodeStatistics, setFlagsFromString, writeHeapSnapshot } from 'node:v8';
import { runInNewContext } from 'node:vm';

const { PROBE_DIR: directory = '', PROBE_LEAK: leak, PROBE_SNAPSHOTS: snapshots } = process.env;

setFlagsFromString('--expose-gc');
const collect = runInNewContext('gc') as () => void;

async function report(): Promise<void> {
  // Finalizers run between turns, and what they release goes in the next collection.
  for (let pass = 0; pass < 3; pass++) {
    await nextTurn();
    collect();
  }
  const { heapUsed, external } = process.memoryUsage();
  const code = getHeapCodeStatistics();
  const codeBytes = code.code_and_metadata_size + code.bytecode_and_metadata_size;
  if (snapshots) writeHeapSnapshot(`${snapshots}/${process.pid}-${Date.now()}.heapsnapshot`);
  writeFileSync(
    `${directory}/${process.pid}.draft`,
    JSON.stringify({ heapBytes: heapUsed + external, codeBytes }),
  );
  renameSync(`${directory}/${process.pid}.draft`, `${directory}/${process.pid}`);
}
process.on('SIGUSR2', () => void report());

/** Leaks put in on purpose, one for each connection that the agent accepts. */
const kept: unknown[] = [];
const LEAKS: Partial<Record<string, () => unknown>> = {
  heap: () => new Array<number>(24).fill(0),
  descriptor: () => openSync('/dev/null', 'r'),
};
const acquire = LEAKS[leak ?? ''];
if (acquire) subscribe('net.server.socket', () => kept.push(acquire()));
