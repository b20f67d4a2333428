import { containerStarted } from '@caulk/contracts';
import type { Runtime } from '@caulk/cri';
import { Wakeup } from '@caulk/scope';
import type { Service } from '@caulk/service';
import { LogRotation } from './rotation.js';

export { removeContainerLogs } from './files.js';

/** A new container may flood its log from the start. Starts within this time share one list. */
const FIRST_CHECK_MS = 500;

/** Rotates the logs of this agent's containers until the service ends. */
export function startLogRotation(service: Service, runtime: Runtime): void {
  service.scope.task('log-rotation', '', async (scope) => {
    const rotation = new LogRotation(scope, runtime, service.config);
    const started = new Wakeup();
    service.addProblems(scope, () => rotation.problems());
    service.bus.subscribe(scope, containerStarted, started.notify);
    for (let listAt = 0; ;) {
      if (performance.now() >= listAt) {
        await rotation.list();
        listAt = performance.now() + service.config.containerLogMonitorIntervalMs;
      }
      await rotation.checkDue();
      const waitMs = Math.ceil(Math.min(listAt, rotation.dueAt) - performance.now());
      if (await started.wait(scope, waitMs))
        listAt = Math.min(listAt, performance.now() + FIRST_CHECK_MS);
    }
  });
}
