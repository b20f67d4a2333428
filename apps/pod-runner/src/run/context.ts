import type { Pod } from '@caulk/pod-spec';
import type { Scope } from '@caulk/scope';
import type { Images } from '../images/index.js';
import type { PodResources } from '../resources/index.js';
import type { ResourceContext } from '../resources/resource.js';
import type { RuntimeWatch } from '../runtime/watch.js';
import type { DeviceHealth } from './container-status.js';
import type { RunStore } from './store.js';

/** What all runs share. */
export interface RunContext extends ResourceContext {
  watch: RuntimeWatch;
  resources: PodResources;
  images: Images;
  store: RunStore;
  deviceHealth: DeviceHealth;
  /** Resolves once no copy that a kubelet left runs under the pod's name, or throws why one does. */
  awaitTwin: (scope: Scope, pod: Pod) => Promise<void>;
  /** Something that `caulk pods` shows has changed. */
  onViewChange: () => void;
  /** A run has been stored, got its devices, begun to stop or finished. */
  onRunChange: () => void;
}
