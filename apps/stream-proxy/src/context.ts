import type { Runtime } from '@caulk/cri';
import type { Limits } from '@caulk/kube-streams';
import type { Service } from '@caulk/service';
import type { OutputKeeper } from './execs/output-keeper.js';
import type { Reaper } from './execs/reaper.js';
import type { PodDirectory } from './pods/directory.js';
import type { Sampler } from './stats/sampler.js';
import type { StreamRegistry } from './streams/registry.js';

/** What the routes work with. */
export interface Context {
  service: Service;
  runtime: Runtime;
  pods: PodDirectory;
  sampler: Sampler;
  streams: StreamRegistry;
  limits: Limits;
  outputKeeper: OutputKeeper;
  /** Absent if abandoned execs are to be left alone. */
  reaper: Reaper | undefined;
}
