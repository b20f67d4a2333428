import type { Scope } from '@caulk/scope';

export interface Device {
  id: string;
  /** True by default. */
  healthy?: boolean;
  numaNodes?: readonly number[];
}

/** What a container gets with its devices. */
export interface Allocation {
  envs?: Record<string, string>;
  /** The container's path is the host's by default. */
  mounts?: { hostPath: string; containerPath?: string; readOnly?: boolean }[];
  /** Permissions are `rw` by default. */
  deviceNodes?: { hostPath: string; containerPath?: string; permissions?: string }[];
  annotations?: Record<string, string>;
  /** Fully qualified, such as `example.com/gpu=0`. */
  cdiDevices?: string[];
}

export interface Preference {
  available: string[];
  mustInclude: string[];
  size: number;
}

/** In each callback, `call` is a scope that aborts when the host gives up or the plugin closes. */
export interface DevicePluginOptions {
  /** `domain/name`, as pods ask for it. */
  resourceName: string;
  /** A string is the ID of a healthy device. */
  devices: readonly (Device | string)[];
  /** Called for each container. What it throws fails the pod. */
  allocate?: (ids: string[], call: Scope) => Allocation | Promise<Allocation>;
  /** Picks `size` of the available devices. */
  prefer?: (preference: Preference, call: Scope) => string[] | Promise<string[]>;
  /** Called before each creation of a container. What it throws fails that attempt. */
  preStart?: (ids: string[], call: Scope) => unknown;
  /** `kubelet`, the default, calls Register. `watcher` waits to be found in `plugins_registry`. */
  route?: 'kubelet' | 'watcher';
  /** The host's root directory: `/var/lib/kubelet` by default. */
  rootDir?: string;
  /** The directory of the socket, if it is not the route's own under `rootDir`. */
  directory?: string;
  /** The socket's file name. By default it comes from the resource name. */
  socketName?: string;
  /** Hears why the host refused the plugin or a list. It writes to stderr by default. */
  onError?: (error: Error) => void;
}

export interface Tally {
  /** How many there have ever been. */
  readonly accepted: number;
  readonly open: number;
}

export interface DevicePlugin extends AsyncDisposable {
  readonly socket: string;
  /** The host's connections, as the plugin sees them. */
  readonly connections: Tally;
  /** The host's ListAndWatch streams. */
  readonly streams: Tally;
  /** How many times the host has accepted the plugin. */
  readonly registrations: number;
  /** Replaces the whole list, and tells the host. */
  setDevices(devices: readonly (Device | string)[]): void;
  /** Resolves once the host has accepted the plugin and follows its list. It waits for 30 s. */
  ready(timeoutMs?: number): Promise<void>;
  /** Calls Register once more. Only for the `kubelet` route, which also does so by itself. */
  register(): Promise<void>;
  /** Stops serving, and removes the socket. */
  close(): Promise<void>;
}
