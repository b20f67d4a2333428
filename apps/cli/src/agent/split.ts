import type { Bus } from '@caulk/bus';
import { healthOf, type ServiceName } from '@caulk/contracts';
import { retry, type Scope, Wakeup } from '@caulk/scope';
import { ExitCode, type Logger, SUPERVISED_VARIABLE, writeLogLine } from '@caulk/service';
import { type Child, spawnChild } from './child-process.js';
import { supervise } from './supervise.js';

const START_TIMEOUT_MS = 60_000;

export interface Split {
  args: string[];
  bus: Bus;
  log: Logger;
}

/** Keeps `caulk run SERVICE` running as a child. Resolves when it is first ready. */
export function startInOwnProcess(scope: Scope, service: ServiceName, split: Split): Promise<void> {
  const self = [process.execPath, ...process.execArgv, ...process.argv.slice(1, 2)];
  const env = { ...process.env, [SUPERVISED_VARIABLE]: '1' };
  return supervise(scope, service, split.log, async (life) => {
    const child = spawnChild(life, [...self, 'run', service, ...split.args], {
      env,
      stdout: 'pipe',
    });
    relayOutput(child);
    await using starting = life.child('start');
    void child.exited.then((how) => {
      // With code 1 the child has printed the cause and the mend itself.
      starting.end(
        how === 'code 1' ? new ExitCode(1) : new Error(`${service} ended (${how}) as it started`),
      );
    });
    await starting.wait(untilReady(starting, split.bus, service), START_TIMEOUT_MS, service);
    const { stdout } = child.process;
    return { ...child, onHeartbeat: (listener) => stdout && life.on(stdout, 'data', listener) };
  });
}

/** Through this process's queue, so that one bound holds for all, and no line is split. */
function relayOutput({ process: { stdout, stderr } }: Child): void {
  // What a child that was killed has left of a line is dropped.
  let partial = '';
  stdout?.setEncoding('utf8').on('data', (text: string) => {
    const lines = (partial + text).split('\n');
    partial = lines.pop() ?? '';
    for (const line of lines) if (line !== '') writeLogLine(line);
  });
  stderr?.on('data', (chunk: Buffer) => {
    if (!process.stderr.writableNeedDrain) process.stderr.write(chunk);
  });
}

function untilReady(scope: Scope, bus: Bus, service: ServiceName): Promise<void> {
  const wakeup = new Wakeup();
  bus.onReturn(scope, service, wakeup.notify);
  return retry(scope, { firstDelayMs: 500, maxDelayMs: 500, wakeup }, async ({ signal }) => {
    const { ready } = await bus.request(healthOf(service), null, { signal });
    if (!ready) throw new Error(`${service} is not ready`);
  });
}
