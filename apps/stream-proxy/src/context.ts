import type { Runtime } from '@caulk/cri';
import type { Limits } from '@caulk/kube-streams';
import type { Service } from '@caulk/service';
import type { PodDirectory } from './pods/directory.js';
import type { Reaper } from './reaping/reaper.js';
import type { StreamRegistry } from './streams/registry.js';

/** What the routes work with. */
export interface Context {
  service: Service;
  runtime: Runtime;
  pods: PodDirectory;
  streams: StreamRegistry;
  limits: Limits;
  /** Absent unless abandoned execs are to be reaped. */
  reaper: Reaper | undefined;
}
