import { parseQuantity } from '@caulk/pod-spec';
import { setting } from '../config/setting.js';
import {
  boolean,
  duration,
  integer,
  listOf,
  mapOf,
  textThat,
  type ValueType,
} from '../config/value-types.js';

const SIGNALS = [
  'memory.available',
  'allocatableMemory.available',
  'nodefs.available',
  'nodefs.inodesFree',
  'imagefs.available',
  'imagefs.inodesFree',
  'containerfs.available',
  'containerfs.inodesFree',
  'pid.available',
];

export const DEFAULT_EVICTION_HARD = {
  'memory.available': '100Mi',
  'nodefs.available': '10%',
  'nodefs.inodesFree': '5%',
  'imagefs.available': '15%',
  'imagefs.inodesFree': '5%',
};

const thresholdText = textThat('a quantity or a percentage, such as 100Mi or 10%', (value) =>
  value.endsWith('%')
    ? /^\d*\.?\d+%$/.test(value) && parseFloat(value) <= 100
    : (parseQuantity(value)?.nanos ?? -1n) >= 0n,
);

/** A count of PIDs or inodes is a number in YAML unless it has quotes. */
const threshold: ValueType<string> = {
  ...thresholdText,
  read: (value, directory) =>
    thresholdText.read(typeof value === 'number' ? String(value) : value, directory),
};

/** A misspelt signal would leave the node unprotected, as it also drops the defaults. */
function bySignal<T>(item: ValueType<T>, separator = '='): ValueType<Record<string, T>> {
  const map = mapOf(item, separator);
  return {
    expects: `${map.expects}, and each key one of ${SIGNALS.join(', ')}`,
    read: (value, directory) => {
      const read = map.read(value, directory);
      return read && Object.keys(read).every((name) => SIGNALS.includes(name)) ? read : undefined;
    },
  };
}

const priorityGrace: ValueType<{ priority: number; shutdownGracePeriodSeconds: number }> = {
  expects: 'a priority and its shutdownGracePeriodSeconds',
  read: (value) => {
    const given = (typeof value === 'object' && value) as Record<string, unknown> | false;
    if (
      !given ||
      Object.keys(given).some((key) => !/^(priority|shutdownGracePeriodSeconds)$/.test(key))
    )
      return undefined;
    const priority = integer(-(2 ** 31)).read(given.priority ?? 0, '');
    const seconds = integer(0).read(given.shutdownGracePeriodSeconds ?? 0, '');
    if (priority === undefined || seconds === undefined) return undefined;
    return { priority, shutdownGracePeriodSeconds: seconds };
  },
};

/** When the node stops pods of its own accord. */
export const EVICTION_SETTINGS = {
  evictionHard: setting({
    about: 'Below these, pods are evicted at once. Naming any signal drops the other defaults',
    type: bySignal(threshold, '<'),
    default: DEFAULT_EVICTION_HARD,
    flag: 'eviction-hard',
    field: 'evictionHard',
    zeroIsAValue: true,
  }),
  mergeDefaultEvictionSettings: setting({
    about: 'Whether the signals that evictionHard leaves out keep their defaults',
    type: boolean,
    default: false,
    field: 'mergeDefaultEvictionSettings',
  }),
  evictionSoft: setting({
    about: 'Below these, pods are evicted once that has lasted for the grace period',
    type: bySignal(threshold, '<'),
    default: {},
    flag: 'eviction-soft',
    field: 'evictionSoft',
  }),
  evictionSoftGracePeriod: setting({
    about: 'How long each soft threshold must be met',
    type: bySignal(duration),
    default: {},
    flag: 'eviction-soft-grace-period',
    field: 'evictionSoftGracePeriod',
  }),
  evictionMaxPodGracePeriod: setting({
    about: "The most seconds that a soft eviction gives a pod; -1 for the pod's own grace period",
    type: integer(-(2 ** 31)),
    default: 0,
    flag: 'eviction-max-pod-grace-period',
    field: 'evictionMaxPodGracePeriod',
  }),
  evictionMinimumReclaim: setting({
    about: 'How far above its threshold a signal must come before eviction ends',
    type: bySignal(threshold),
    default: {},
    flag: 'eviction-minimum-reclaim',
    field: 'evictionMinimumReclaim',
  }),
  evictionPressureTransitionPeriodMs: setting({
    about: 'How long a pressure condition stays after its cause has gone',
    type: duration,
    default: 300_000,
    flag: 'eviction-pressure-transition-period',
    field: 'evictionPressureTransitionPeriod',
  }),
  localStorageCapacityIsolation: setting({
    about: "Whether limits on ephemeral-storage, and an emptyDir's sizeLimit, are enforced",
    type: boolean,
    default: true,
    flag: 'local-storage-capacity-isolation',
    field: 'localStorageCapacityIsolation',
  }),
  shutdownGracePeriodMs: setting({
    about: 'How long logind delays a shutdown for pods to stop; 0 for not at all',
    type: duration,
    default: 0,
    field: 'shutdownGracePeriod',
  }),
  shutdownGracePeriodCriticalPodsMs: setting({
    about: 'The end of that time, which is kept for critical pods',
    type: duration,
    default: 0,
    field: 'shutdownGracePeriodCriticalPods',
  }),
  shutdownGracePeriodByPodPriority: setting({
    about: 'A time for each range of priorities, in place of those two',
    type: listOf(priorityGrace),
    default: [],
    field: 'shutdownGracePeriodByPodPriority',
  }),
};
