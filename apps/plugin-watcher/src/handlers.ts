import { BusError } from '@caulk/bus';
import {
  deregisterDevicePlugin,
  type FoundSocket,
  registerDevicePlugin,
  type SocketView,
  validateDevicePlugin,
} from '@caulk/contracts';
import {
  checkDriverName,
  chooseCsiVersion,
  chooseDraVersion,
  compareCsiVersions,
  DEVICE_PLUGIN_VERSION,
  getCsiNodeInfo,
  keepDraChannel,
  quote,
} from '@caulk/plugin-client';
import { type Scope, ScopedMap } from '@caulk/scope';
import type { Service } from '@caulk/service';

/** For the bus, on top of the deadlines of the calls that a request stands for. */
const REQUEST_MARGIN_MS = 5_000;

export interface Candidate extends FoundSocket {
  name: string;
  endpoint: string;
  versions: string[];
}

export type Details = Pick<SocketView, 'version' | 'csiNode' | 'connected'>;

/** What one type of plugin needs. A `BusError` is this side's trouble; any other is a refusal. */
export interface Handler {
  validate(scope: Scope, plugin: Candidate): void | Promise<void>;
  /** What it holds in this process ends with `registration`. */
  register(registration: Scope, plugin: Candidate, note: (details: Details) => void): Promise<void>;
  /** Undoes what it holds elsewhere. */
  deregister?(scope: Scope, socket: FoundSocket): Promise<void>;
}

export function createHandlers(service: Service): Map<string, Handler> {
  return new Map([
    ['DevicePlugin', devicePlugins(service)],
    ['CSIPlugin', csiDrivers(service)],
    ['DRAPlugin', draPlugins(service)],
  ]);
}

function devicePlugins({ bus, config }: Service): Handler {
  const obey = ({ refusal }: { refusal?: string | undefined }): void => {
    if (refusal !== undefined) throw new Error(refusal);
  };
  return {
    async validate({ signal }, { name, versions }) {
      obey(await bus.request(validateDevicePlugin, { name, versions }, { signal }));
    },
    async register({ signal }, { socket, incarnation, name, endpoint }, note) {
      const timeoutMs =
        config.pluginDialTimeoutMs + config.pluginOptionsTimeoutMs + REQUEST_MARGIN_MS;
      const request = { socket, incarnation, name, endpoint };
      obey(await bus.request(registerDevicePlugin, request, { signal, timeoutMs }));
      note({ version: DEVICE_PLUGIN_VERSION });
    },
    async deregister({ signal }, socket) {
      try {
        await bus.request(deregisterDevicePlugin, socket, { signal, timeoutMs: REQUEST_MARGIN_MS });
      } catch (error) {
        // device-manager learns the same from the snapshot, when it is back.
        if (!(error instanceof BusError)) throw error;
      }
    },
  };
}

/** The drivers of one name all stay, so an older one counts again when the newer goes. */
function csiDrivers({ config, env }: Service): Handler {
  const drivers = new ScopedMap<Scope, { name: string; version: string; socket: string }>();
  const check = ({ name, versions }: Candidate): string => {
    checkDriverName(name);
    const version = chooseCsiVersion(versions);
    for (const other of drivers.values()) {
      if (other.name !== name || compareCsiVersions(version, other.version) > 0) continue;
      throw new Error(
        `the CSI driver ${quote(name)} is registered at ${other.socket} with version ${other.version}: stop that one, or offer a higher version`,
      );
    }
    return version;
  };
  return {
    validate: (_scope, plugin) => void check(plugin),
    async register(registration, plugin, note) {
      // Checked again and claimed in one step, as another may have passed validation meanwhile.
      const version = check(plugin);
      drivers.set(registration, registration, {
        name: plugin.name,
        version,
        socket: plugin.socket,
      });
      note({ version, csiNode: await getCsiNodeInfo(registration, env, plugin.endpoint, config) });
    },
  };
}

function draPlugins({ env }: Service): Handler {
  const channels = new ScopedMap<string, string>();
  return {
    validate(_scope, { name, versions }) {
      checkDriverName(name);
      chooseDraVersion(versions);
    },
    register(registration, { name, endpoint, versions, socket }, note) {
      const key = JSON.stringify([name, endpoint]);
      const other = channels.get(key);
      if (other !== undefined) {
        throw new Error(
          `the DRA plugin ${quote(name)} at ${endpoint} is registered through ${other}: remove one of the two sockets`,
        );
      }
      channels.set(registration, key, socket);
      note({ version: chooseDraVersion(versions), connected: false });
      keepDraChannel(registration, env, endpoint, (connected) => note({ connected }));
      return Promise.resolve();
    },
  };
}
