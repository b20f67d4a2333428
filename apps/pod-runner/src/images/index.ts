import type { Runtime } from '@caulk/cri';
import type { Scope } from '@caulk/scope';
import type { Service } from '@caulk/service';
import type { Objects } from '../pod/objects.js';
import { ImageCleanUp, type WantedImages } from './clean-up.js';
import { Puller } from './puller.js';
import { ImageUsage } from './usage.js';

/** Pods claim their images first. */
const FIRST_CLEAN_UP_MS = 60_000;
const CLEAN_UP_PERIOD_MS = 300_000;

/** Also removes unused images whenever their disk is too full, until the service ends. */
export function createImages(
  service: Service,
  runtime: Runtime,
  objects: Objects,
  wanted: WantedImages,
): { puller: Puller; reclaim: (scope: Scope) => Promise<void> } {
  const usage = new ImageUsage();
  const removes =
    service.config.imageGCHighThresholdPercent < 100 || service.config.imageMaximumGCAgeMs > 0;
  const cleanUp = removes ? new ImageCleanUp(service, runtime, usage, wanted) : undefined;
  if (cleanUp) {
    service.scope.task('image-clean-up', '', async (scope) => {
      service.addProblems(scope, () => cleanUp.problems);
      for (let waitMs = FIRST_CLEAN_UP_MS; ; waitMs = CLEAN_UP_PERIOD_MS) {
        await scope.sleep(waitMs);
        await cleanUp.run(scope);
      }
    });
  }
  return {
    puller: new Puller(service, runtime, objects, usage),
    reclaim: async (scope) =>
      service.config.imageGCHighThresholdPercent < 100 ? cleanUp?.run(scope, true) : undefined,
  };
}
