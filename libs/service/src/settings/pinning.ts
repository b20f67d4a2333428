import { parseCpuList } from '../config/cpu-list.js';
import { setting } from '../config/setting.js';
import { boolean, integer, mapOf, oneOf, type ValueType } from '../config/value-types.js';
import { amount } from './host.js';

const cpuList: ValueType<number[]> = {
  expects: 'a list of CPUs, such as 0-1,8',
  read: (value) =>
    typeof value === 'string' || typeof value === 'number'
      ? parseCpuList(String(value))
      : undefined,
};

/** An option that Caulk lacks would place containers otherwise than asked, so it is refused. */
function optionsOf<T extends Record<string, unknown>>(types: {
  [Name in keyof T]: ValueType<T[Name]>;
}): ValueType<Partial<T>> {
  const known = new Map<string, ValueType<unknown>>(Object.entries(types));
  const pairs = mapOf<unknown>({ expects: '', read: (value) => value });
  return {
    expects: `key=value pairs out of ${[...known].map(([name, type]) => `${name} (${type.expects})`).join(', ')}`,
    read: (value, directory) => {
      const read = Object.entries(pairs.read(value, directory) ?? { '': '' }).map(
        ([name, each]) => [name, known.get(name)?.read(each, directory)] as const,
      );
      const valid = read.every(([, each]) => each !== undefined);
      return valid ? (Object.fromEntries(read) as Partial<T>) : undefined;
    },
  };
}

const reservedMemory: ValueType<{ numaNode: number; limits: Record<string, string> }[]> = {
  expects:
    'a list of numaNode and limits, or as a flag 0:memory=1Gi,hugepages-2Mi=4Mi;1:memory=1Gi',
  read: (value, directory) => {
    const items: unknown =
      typeof value === 'string'
        ? value
            .split(/;|,(?=\s*\d+:)/)
            .filter(Boolean)
            .map((item) => /^\s*(?<numaNode>\d+):(?<limits>.*)$/.exec(item)?.groups)
        : value;
    if (!Array.isArray(items)) return undefined;
    const read = items.flatMap((item) => {
      const given = Object(item) as Record<string, unknown>;
      const numaNode = integer(0).read(given.numaNode ?? 0, directory);
      const limits = mapOf(amount).read(given.limits, directory);
      const isMemory = Object.keys(limits ?? {}).every((name) =>
        /^(memory$|hugepages-)/.test(name),
      );
      return numaNode !== undefined && limits && isMemory ? { numaNode, limits } : [];
    });
    return read.length === items.length ? read : undefined;
  },
};

/** Which CPUs, memory and devices a container gets together. */
export const PINNING_SETTINGS = {
  cpuManagerPolicy: setting({
    about: 'With static, a Guaranteed container that asks for whole CPUs has them to itself',
    type: oneOf('none', 'static'),
    default: 'none',
    flag: 'cpu-manager-policy',
    field: 'cpuManagerPolicy',
  }),
  cpuManagerPolicyOptions: setting({
    about: 'How those CPUs are chosen',
    type: optionsOf({
      'full-pcpus-only': boolean,
      'strict-cpu-reservation': boolean,
      'distribute-cpus-across-numa': boolean,
      'prefer-align-cpus-by-uncorecache': boolean,
      'distribute-cpus-across-cores': boolean,
      'align-by-socket': boolean,
    }),
    default: {},
    flag: 'cpu-manager-policy-options',
    field: 'cpuManagerPolicyOptions',
  }),
  reservedSystemCpus: setting({
    about: 'The CPUs that no container has to itself. They replace the cpu of both reservations',
    type: cpuList,
    default: [],
    flag: 'reserved-cpus',
    field: 'reservedSystemCPUs',
    zeroIsAValue: true,
  }),
  memoryManagerPolicy: setting({
    about: "With Static, a Guaranteed container's memory is kept to the fewest NUMA nodes",
    type: oneOf('None', 'Static'),
    default: 'None',
    flag: 'memory-manager-policy',
    field: 'memoryManagerPolicy',
  }),
  reservedMemory: setting({
    about: 'The memory of each NUMA node that is not given to containers',
    type: reservedMemory,
    default: [],
    flag: 'reserved-memory',
    field: 'reservedMemory',
  }),
  topologyManagerPolicy: setting({
    about: "How a container's CPUs, memory and devices are kept to NUMA nodes",
    type: oneOf('none', 'best-effort', 'restricted', 'single-numa-node'),
    default: 'none',
    flag: 'topology-manager-policy',
    field: 'topologyManagerPolicy',
  }),
  topologyManagerScope: setting({
    about: 'Whether they are aligned for each container or for the whole pod',
    type: oneOf('container', 'pod'),
    default: 'container',
    flag: 'topology-manager-scope',
    field: 'topologyManagerScope',
  }),
  topologyManagerPolicyOptions: setting({
    about: 'How those NUMA nodes are chosen',
    type: optionsOf({
      'prefer-closest-numa-nodes': boolean,
      'max-allowable-numa-nodes': integer(8),
    }),
    default: {},
    flag: 'topology-manager-policy-options',
    field: 'topologyManagerPolicyOptions',
  }),
};
