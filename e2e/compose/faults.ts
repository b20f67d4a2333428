import { readdirSync, readFileSync } from 'node:fs';
import { healthOf, terminationsSnapshot } from '@caulk/contracts';
import type { Scope } from '@caulk/scope';
import { testScope } from '@caulk/scope/testing';
import { askEachService } from '@caulk/service';
import { afterAll, beforeAll, describe, expect, test, vi } from 'vitest';
import { Churn, DEVICES, RESOURCE, WITH_DEVICE } from './churn.js';
import { FAULTS } from './fault-list.js';
import { containersOf, PATIENT, pidOfContainer, podOf, removePod, runPod } from './pods.js';
import { ROOT_DIR, type Stack } from './stack.js';
import { expectClean, type World } from './world.js';

const CONVERGE_MS = 10_000;
const GRACE_SECONDS = 3;
/** Less than the grace period, so a stop that began anew would be too late. */
const KILL_TAKES_MS = 2_500;
const CLOCK_SLACK_MS = 50;

function isRunning(pid: number): boolean {
  try {
    return !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, 'utf8'));
  } catch {
    return false;
  }
}

/** Starts a pod that ignores SIGTERM. Resolves to what begins its stop. */
async function prepareStop(scope: Scope, stack: Stack) {
  const pod = podOf('stubborn', {}, { terminationGracePeriodSeconds: GRACE_SECONDS });
  const pid = await pidOfContainer(stack, await runPod(stack, pod));
  return async () => {
    stack.removeManifest('stubborn');
    const deadlineOf = () =>
      vi.waitFor(async () => {
        const { terminations } = await stack.bus().fetch(terminationsSnapshot);
        return terminations.find((each) => each.pod.name === stack.podName('stubborn'))!.deadline;
      }, PATIENT);
    // A pod that has not been told yet would get its whole grace period after the fault.
    await vi.waitFor(
      () => {
        const directory = `${ROOT_DIR}/caulk/pod-killer`;
        const records = readdirSync(directory).filter((name) => /^sandbox-.*json$/.test(name));
        const told = records
          .map((name) => JSON.parse(readFileSync(`${directory}/${name}`, 'utf8')).data)
          .find(({ request }) => request.pod.name === stack.podName('stubborn'));
        expect(told.signals).not.toEqual({});
      },
      { ...PATIENT, interval: 20 },
    );
    const stop = { deadline: await deadlineOf(), endedAt: Infinity };
    const stopLooking = scope.every(10, () => {
      if (isRunning(pid)) return;
      stop.endedAt = Date.now();
      stopLooking();
    });
    return stop;
  };
}

export function faults(world: World): void {
  describe('while pods, plugins and streams churn', () => {
    const churn = new Churn(world);
    let steady: string;
    beforeAll(async () => {
      await world.registering('start', { resourceName: RESOURCE, devices: DEVICES });
      steady = await runPod(world.stack, podOf('steady', WITH_DEVICE));
    });
    afterAll(async () => {
      await churn.clear();
      await removePod(world.stack, 'steady');
      await world.registering('close', RESOURCE);
    });

    for (const fault of FAULTS) {
      test(`the node recovers from ${fault.name}`, async ({ annotate }) => {
        await using scope = testScope();
        const { stack } = world;
        const beginStop = await prepareStop(scope, stack);
        churn.watchDevices(scope);
        const churning = scope.child('churning');
        churn.run(churning);
        const stop = await beginStop();
        const pastDeadline = async () => {
          await scope.sleep(Math.max(0, stop.deadline - Date.now()) + 200);
          // Where the fault is no excuse, it lasts until the stop has been carried out in spite of it.
          if (!fault.holdsUpStops) await expect.poll(() => stop.endedAt).toBeLessThan(Infinity);
        };

        await fault.inject(stack, pastDeadline);
        const faultEndedAt = Date.now();
        await churning.close();
        await vi.waitFor(() => churn.checkConverged(), PATIENT);
        const sinceFaultMs = Date.now() - faultEndedAt;
        // How long Node takes to load a service depends on what else the machine is doing.
        const uptimes = (await askEachService(stack.bus(), healthOf)).map(
          ({ reply }) => reply.uptimeMs,
        );
        const convergedMs = Math.min(sinceFaultMs, ...uptimes);

        const lateMs = Math.round(stop.endedAt - stop.deadline);
        await annotate(`converged in ${convergedMs} ms; SIGKILL ${lateMs} ms after its deadline`);
        expect(await containersOf(stack, 'steady')).toEqual([steady]);
        expect(churn.clashes).toEqual([]);
        expect(lateMs).toBeGreaterThan(-CLOCK_SLACK_MS);
        const { uptimeMs } = await stack.bus().request(healthOf('pod-killer'), null);
        const possibleAt = fault.holdsUpStops ? Math.max(faultEndedAt, Date.now() - uptimeMs) : 0;
        expect(stop.endedAt - Math.max(stop.deadline, possibleAt)).toBeLessThan(KILL_TAKES_MS);
        expect(convergedMs).toBeLessThan(CONVERGE_MS);
        await fault.check?.(stack);
        const exec = ['exec', stack.podName('steady'), '--', 'sh', '-c', 'echo $DEVICES'];
        expect(DEVICES).toContain((await stack.kubectl(...exec)).stdout.trim());
        await expectClean(stack);
      });
    }
  });
}
