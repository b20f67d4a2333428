/** Compares what the kubelet and Caulk serve for the same pods. It needs only the two texts. */

export interface Series {
  name: string;
  labels: Record<string, string>;
  value: number;
}

export interface Comparison {
  /** How many series were in both. */
  compared: number;
  /** The kubelet's, of the metrics that are looked at, that Caulk lacks. */
  missing: string[];
  /** Caulk's, of the metrics that both have, with labels that the kubelet's lack. */
  extra: string[];
  /** Those in both whose values or types do not agree. */
  differing: string[];
}

const MIB = 2 ** 20;

/** Of cAdvisor's and the prober's, those that are compared series by series. */
const BY_SERIES = new RegExp(
  `^(${[
    'container_cpu_(usage|user|system|cfs_throttled)_seconds_total',
    'container_cpu_cfs_(throttled_)?periods_total',
    'container_memory_(working_set_bytes|usage_bytes|rss|cache|swap|mapped_file)',
    'container_network_.*',
    'container_fs_(reads|writes)(_bytes)?_total',
    'container_spec_.*',
    'container_(start_time_seconds|processes|threads|threads_max)',
    'machine_(cpu_.*|memory_bytes|swap_bytes)',
    'prober_probe_(total|duration_seconds_(bucket|count))',
    'kubelet_(node_name|running_pods)',
  ].join('|')})$`,
);

/** These count an agent's own work, so only their labels' names and their buckets can agree. */
const BY_SHAPE =
  /^(kubelet_(running_containers|runtime_operations_(total|duration_seconds_bucket)|(pleg_relist_(duration|interval)|pod_start_duration|pod_worker_duration|cgroup_manager_duration)_seconds_bucket)|process_(cpu_seconds_total|resident_memory_bytes)|kubernetes_healthcheck(s_total)?)$/;

export function parsePage(text: string): Series[] {
  return [...text.matchAll(/^(\w+)(?:\{(.*)\})? (\S+)(?: \d+)?$/gm)].map(
    ([, name, pairs = '', value]) => {
      const labels = [...pairs.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)]
        // To Prometheus an empty label is none, and a bucket's bound is a number.
        .filter(([, , each]) => each !== '')
        .map(([, label, each]) => [
          label,
          label === 'le' ? Number(each.replace('Inf', 'Infinity')).toPrecision(9) : each,
        ]);
      return { name, labels: Object.fromEntries(labels.sort()), value: Number(value) };
    },
  );
}

function keyOf({ name, labels }: Series): string {
  if (!BY_SHAPE.test(name)) return `${name}${JSON.stringify(labels)}`;
  const { service: _service, le = '', ...rest } = labels;
  return `${name} ${Object.keys(rest)} ${le}`;
}

/** cAdvisor also has the cgroups of the machine's own services, and a series for every mount. */
function isLookedAt({ name, labels: { id = '/', pod }, value }: Series): boolean {
  if (BY_SHAPE.test(name)) return true;
  if (!BY_SERIES.test(name) || !(id === '/' || pod || id.includes('kubepods'))) return false;
  if (name.startsWith('container_fs_')) return value > 0 && id !== '/';
  // cAdvisor dates a cgroup that is no pod's by its directory.
  if (name === 'container_start_time_seconds') return pod !== undefined;
  // Where the kernel has no file for the root cgroup, cAdvisor says 0, or counts kernel threads.
  if (id === '/' && name.startsWith('container_threads')) return false;
  return id !== '/' || value > 0 || !name.startsWith('container_spec');
}

function agree(
  { name, labels: { id }, value: earlier }: Series,
  later: number,
  startSeconds: number,
): boolean {
  if (BY_SHAPE.test(name) || name.startsWith('prober_')) return true;
  // A counter goes on from where it was. The bound is against a wrong unit.
  if (name.endsWith('_total'))
    return later >= earlier && later <= 20 * earlier + (name.includes('_bytes_') ? 64 * MIB : 200);
  // The root cgroup has the agent itself in it.
  if (id === '/' && /_(memory_(?!.*limit)|processes|threads$)/.test(name)) return true;
  if (name === 'container_start_time_seconds') return Math.abs(later - earlier) <= startSeconds;
  if (name.startsWith('container_memory_'))
    return Math.abs(later - earlier) <= Math.max(4 * MIB, 0.25 * earlier);
  // An exec probe may be under way.
  if (/_(processes|threads)$/.test(name))
    return Math.abs(later - earlier) <= Math.max(16, 0.25 * earlier);
  return later === earlier;
}

function typesOf(text: string): Map<string, string> {
  return new Map(
    [...text.matchAll(/^# TYPE (\w+) (\w+)$/gm)].map(([, name, type]) => [name, type]),
  );
}

/**
 * Each text is one page, or several joined. The kubelet's must be the earlier one, of the same
 * containers, and with `--containerd` naming the runtime's socket if that is not the usual one.
 * `startSeconds` is how long a sandbox may take from its creation to its start.
 */
export function compareMetrics(ofKubelet: string, ofCaulk: string, startSeconds = 60): Comparison {
  const [theirs, ours] = [parsePage(ofKubelet), parsePage(ofCaulk)];
  const theirKeys = new Set(theirs.map(keyOf));
  const ourValues = new Map(ours.map((series) => [keyOf(series), series.value]));
  const wanted = [...new Map(theirs.filter(isLookedAt).map((series) => [keyOf(series), series]))];
  const inBoth = wanted.filter(([key]) => ourValues.has(key));
  const [theirTypes, ourTypes] = [typesOf(ofKubelet), typesOf(ofCaulk)];
  const strange = ours.filter((series) => isLookedAt(series) && !theirKeys.has(keyOf(series)));
  return {
    compared: inBoth.length,
    missing: wanted.filter(([key]) => !ourValues.has(key)).map(([key]) => key),
    // A cgroup may have made its first use of a disk since.
    extra: [...new Set(strange.filter(({ name }) => !name.startsWith('container_fs_')).map(keyOf))],
    differing: [
      ...inBoth
        .filter(([key, series]) => !agree(series, ourValues.get(key)!, startSeconds))
        .map(([key, { value }]) => `${key} was ${value}, and is ${ourValues.get(key)}`),
      ...[...ourTypes]
        .filter(([name, type]) => type !== (theirTypes.get(name) ?? type))
        .map(([name, type]) => `${name} was a ${theirTypes.get(name)}, and is a ${type}`),
    ],
  };
}
