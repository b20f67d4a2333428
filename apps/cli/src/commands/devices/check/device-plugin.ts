import { realEnv } from '@caulk/env/real';
import {
  checkDevicePlugin,
  DEVICE_PLUGIN_VERSION,
  type DeviceList,
  DevicePluginConnection,
} from '@caulk/plugin-client';
import { NO_DEADLINE, type Scope, TimeoutError } from '@caulk/scope';
import { SETTINGS } from '@caulk/service';
import { type Report, untilFailure } from './report.js';

/** Long enough to see a plugin that returns from ListAndWatch after its first list. */
const STAY_OPEN_MS = 300;

export interface CheckOptions {
  allocate: boolean;
  timeoutMs: number;
}

/** The user's deadline for each call, but never more than a host with its defaults would give. */
export function timeoutsOf({ timeoutMs }: CheckOptions): Timeouts {
  const capped = TIMEOUTS.map((key) => [key, Math.min(timeoutMs, SETTINGS[key].default)]);
  return Object.fromEntries(capped) as Timeouts;
}

const TIMEOUTS = [
  'pluginDialTimeoutMs',
  'pluginInfoTimeoutMs',
  'pluginNotifyTimeoutMs',
  'pluginOptionsTimeoutMs',
  'preferredAllocationTimeoutMs',
  'allocateTimeoutMs',
  'preStartTimeoutMs',
  'csiNodeInfoTimeoutMs',
] as const;

type Timeouts = Record<(typeof TIMEOUTS)[number], number>;

export async function checkIdentity(
  report: Report,
  name: string,
  versions: string[],
): Promise<void> {
  const anyName = 'example.com/device';
  await report.must(
    'version',
    () => checkDevicePlugin(anyName, versions),
    () => DEVICE_PLUGIN_VERSION,
  );
  await report.must(
    'name',
    () => checkDevicePlugin(name, versions),
    () => name,
  );
}

export function checkConnection(
  scope: Scope,
  report: Report,
  endpoint: string,
  options: CheckOptions,
): Promise<DevicePluginConnection> {
  const open = (): Promise<DevicePluginConnection> =>
    DevicePluginConnection.open(scope, realEnv, endpoint, timeoutsOf(options));
  return report.must(
    'options',
    open,
    ({ options: { preStartRequired, getPreferredAllocationAvailable } }) =>
      [
        `PreStartContainer ${preStartRequired ? 'required' : 'not required'}`,
        `GetPreferredAllocation ${getPreferredAllocationAvailable ? 'offered' : 'not offered'}`,
      ].join(', '),
  );
}

/** The list and, if asked for, a trial allocation. The stream stays open until `scope` closes. */
export async function checkDevices(
  scope: Scope,
  report: Report,
  plugin: DevicePluginConnection,
  options: CheckOptions,
): Promise<void> {
  const list = await report.must('list', () => readList(scope, plugin, options), describeList);
  if (options.allocate) await untilFailure(() => tryAllocation(scope, report, plugin, list));
  else report.add('allocate', 'skip', 'give --allocate to try an allocation');
}

export function describeList({ devices, healthy }: DeviceList): string {
  return `${healthy} of ${devices.size} devices healthy`;
}

export async function readList(
  scope: Scope,
  plugin: DevicePluginConnection,
  { timeoutMs }: CheckOptions,
): Promise<DeviceList> {
  let stay = (): void => undefined;
  const settled = new Promise<DeviceList>((resolve, reject) => {
    const stopWaiting = scope.after(timeoutMs, () => {
      const mend = 'send the whole list as soon as the stream opens';
      reject(new TimeoutError(`ListAndWatch sent nothing in ${timeoutMs} ms: ${mend}`));
    });
    let newest: DeviceList | undefined;
    const onList = (list: DeviceList): void => {
      stopWaiting();
      if (!newest) stay = scope.after(STAY_OPEN_MS, () => resolve(newest ?? list));
      newest = newest?.fault ? newest : list;
    };
    scope.task('list-and-watch', '', async (task) =>
      reject(new Error(await plugin.watch(task, onList))),
    );
  });
  const list = await scope.wait(settled, NO_DEADLINE).finally(() => stay());
  if (list.fault) throw new Error(list.fault);
  return list;
}

async function tryAllocation(
  scope: Scope,
  report: Report,
  plugin: DevicePluginConnection,
  list: DeviceList,
): Promise<void> {
  const healthy = [...list.devices].filter(([, state]) => state.healthy).map(([id]) => id);
  let ids = healthy.slice(0, 1);
  if (list.devices.size === 0) {
    report.add('allocate', 'skip', 'it lists no device, as is right on a machine that has none');
    return;
  }
  if (ids.length === 0) {
    report.add('allocate', 'fail', 'no device is healthy: list one with the health "Healthy"');
    return;
  }
  if (plugin.options.getPreferredAllocationAvailable) {
    const prefer = async (): Promise<string[]> => {
      const preferred = await plugin.preferred(scope, healthy, [], 1);
      if (preferred.length <= 1 && preferred.every((id) => healthy.includes(id))) return preferred;
      throw new Error(
        'GetPreferredAllocation: answer with as many of the available IDs as were asked for',
      );
    };
    const preferred = await report.must('prefer', prefer, ([id = 'no preference']) => id);
    if (preferred.length > 0) ids = preferred;
  }
  await report.must(
    'allocate',
    () => plugin.allocate(scope, ids),
    (response) => {
      const parts = [
        ...Object.keys(response.envs).map((name) => `variable ${name}`),
        ...response.mounts.map(({ containerPath }) => `mount ${containerPath}`),
        ...response.devices.map(({ containerPath }) => `device ${containerPath}`),
        ...Object.keys(response.annotations).map((name) => `annotation ${name}`),
        ...response.cdiDevices.map(({ name }) => `CDI device ${name}`),
      ];
      return `${ids.join()} comes with ${parts.join(', ') || 'nothing'}`;
    },
  );
  if (plugin.options.preStartRequired) {
    await report.must(
      'pre-start',
      () => plugin.preStart(scope, ids),
      () => ids.join(),
    );
  }
}
