import type { Runtime } from '@caulk/cri';
import type { Service } from '@caulk/service';
import { LogRotation } from './rotation.js';

export { removeContainerLogs } from './files.js';

/** Rotates the logs of this agent's containers until the service ends. */
export function startLogRotation(service: Service, runtime: Runtime): void {
  service.scope.task('log-rotation', '', async (scope) => {
    const rotation = new LogRotation(scope, runtime, service.config);
    service.addProblems(scope, () => rotation.problems());
    for (let listAt = 0; ;) {
      if (performance.now() >= listAt) {
        await rotation.list();
        listAt = performance.now() + service.config.containerLogMonitorIntervalMs;
      }
      await rotation.checkDue();
      await scope.sleep(Math.ceil(Math.min(listAt, rotation.dueAt) - performance.now()));
    }
  });
}
