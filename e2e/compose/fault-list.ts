import { rmSync, statfsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { isFullRun, shimsOf } from '@caulk/tools/lab';
import fc from 'fast-check';
import { expect } from 'vitest';
import { PATIENT } from './pods.js';
import { containerOf, ROOT_DIR, SERVICES, type Stack } from './stack.js';

export interface Fault {
  name: string;
  /** While it lasts, nothing can send the SIGKILL that is due. */
  holdsUpStops?: boolean;
  /** Resolves when the fault has ended. `pastDeadline` resolves once a stop is overdue. */
  inject(stack: Stack, pastDeadline: () => Promise<void>): Promise<void>;
  /** What else must hold once the node has converged. */
  check?(stack: Stack): Promise<void>;
}

const ALL = ['nats', ...SERVICES];

/** From outside Docker, which then starts it again by its restart policy. */
function killed(service: string): Fault {
  return {
    name: `SIGKILL to ${service}`,
    holdsUpStops: service === 'pod-killer',
    async inject(stack) {
      const { RestartCount } = await stack.inspect(service);
      process.kill(await stack.pidOf(service), 'SIGKILL');
      await expect
        .poll(() => stack.inspect(service), PATIENT)
        .toMatchObject({ RestartCount: RestartCount + 1, State: { Status: 'running' } });
    },
  };
}

function frozen(service: string): Fault {
  return {
    name: `${service} frozen and let go`,
    holdsUpStops: service === 'pod-killer',
    async inject(stack, pastDeadline) {
      await stack.docker('pause', containerOf(service));
      await pastDeadline().finally(() => stack.docker('unpause', containerOf(service)));
    },
  };
}

function brokerRestarted(store: 'with' | 'without'): Fault {
  let oldest;
  return {
    name: `the broker restarted ${store} its store`,
    async inject(stack, pastDeadline) {
      [oldest] = await stack.bus().history();
      await stack.docker('stop', containerOf('nats'));
      if (store === 'without') rmSync('/run/caulk/nats/jetstream', { recursive: true });
      await pastDeadline();
      await stack.docker('start', containerOf('nats'));
    },
    async check(stack) {
      const keptOldest = async () => {
        const [first] = await stack.bus().history();
        return first && first.id === oldest.id;
      };
      await expect.poll(keptOldest, { timeout: 10_000 }).toBe(store === 'with');
    },
  };
}

function runtimeRestarted(): Fault {
  let cutOff: number[];
  return {
    name: 'containerd restarted',
    holdsUpStops: true,
    async inject({ containerd }, pastDeadline) {
      await containerd.stop();
      cutOff = shimsOf(containerd.socket).flatMap(({ pid, sandboxId }) => (sandboxId ? pid : []));
      await pastDeadline();
      await containerd.start();
    },
    // containerd forgets the shim of a sandbox that it was stopping, whoever its client is.
    // Only one whose sandbox Caulk has since removed is ended here.
    async check({ containerd, runtime }) {
      const { items } = await runtime.call('listPodSandbox', { filter: undefined });
      for (const { pid, sandboxId } of shimsOf(containerd.socket)) {
        const isForgotten = cutOff.includes(pid) && !items.some(({ id }) => id === sandboxId);
        if (isForgotten) process.kill(pid, 'SIGKILL');
      }
    },
  };
}

const diskFull: Fault = {
  name: 'the state disk full',
  async inject(_stack, pastDeadline) {
    const filler = join(ROOT_DIR, 'filler');
    // Again and again, to take whatever the services free.
    const fill = () => {
      const { bavail, bsize } = statfsSync(ROOT_DIR);
      writeFileSync(filler, Buffer.alloc(bavail * bsize + 1024 * 1024), { flag: 'a' });
    };
    expect(fill).toThrow('ENOSPC');
    const timer = setInterval(() => expect(fill).toThrow('ENOSPC'), 20);
    await pastDeadline().finally(() => {
      clearInterval(timer);
      rmSync(filler);
    });
  },
};

function startedInOrder(order: string[]): Fault {
  return {
    name: `all killed, then started as ${order.join(', ')}`,
    holdsUpStops: true,
    async inject(stack) {
      await stack.docker('kill', ...ALL.map(containerOf));
      await stack.docker('start', ...order.map(containerOf));
    },
  };
}

function secondCopy(service: string): Fault {
  return {
    name: `a second ${service}`,
    async inject(stack) {
      const pid = await stack.pidOf(service);
      const { code, stderr } = await stack.tryCompose('run', '--rm', '--no-deps', '-T', service);
      expect(stderr).toContain(`another Caulk ${service} is running in ${ROOT_DIR}`);
      expect(code).toBe(1);
      expect(await stack.pidOf(service)).toBe(pid);
    },
  };
}

const orders = fc.sample(fc.shuffledSubarray(ALL, { minLength: ALL.length }), {
  seed: 6,
  numRuns: 5,
});

/** `npm test` has one fault of each kind, as the others repeat it for another service or order. */
function some<T>(items: T[]): T[] {
  return isFullRun() ? items : items.slice(0, 1);
}

const first = (service: string, all: readonly string[]) => [
  service,
  ...all.filter((each) => each !== service),
];

export const FAULTS: Fault[] = [
  ...some(first('pod-killer', SERVICES)).map(killed),
  ...some(first('pod-killer', ALL)).map(frozen),
  ...some(['without', 'with'] as const).map(brokerRestarted),
  runtimeRestarted(),
  diskFull,
  ...some([ALL.toReversed(), ...orders]).map(startedInOrder),
  ...some(first('device-manager', SERVICES)).map(secondCopy),
];
