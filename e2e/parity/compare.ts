import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { parseQuantity } from '@caulk/pod-spec';
import type { Excuse } from './excuses.js';
import type { Observations } from './observe.js';

const DOCS = join(import.meta.dirname, '../../docs/kubelet-differences.md');

/** What differs between any two runs of one agent. */
const CHANCE: [RegExp, string][] = [
  [/\b[0-9a-f]{64}\b(?<!sha256:[0-9a-f]{64})/g, 'ID'],
  [/\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d+Z/g, 'FINE_TIME'],
  [/\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ/g, 'TIME'],
  [/\.\.\d{4}(_\d\d){5}\.\d+/g, '..VERSION'],
  [/\b10\.88\.\d+\.\d+/g, 'POD_IP'],
  [/\/proc\/\d+\/ns\//g, '/proc/PID/ns/'],
  [/cni-[0-9a-f-]{36}/g, 'cni-ID'],
  [/(\/pods\/UID\/containers\/[\w-]+\/)\w+/g, '$1MESSAGE_FILE'],
  [/back-off \d+\w+ restarting/g, 'back-off DELAY restarting'],
];

const JSON_ANNOTATION = /^io\.kubernetes\.container\.(ports|preStopHandler)$/;

/** Lists whose order means nothing, each with what names an item. */
const KEYED: Record<string, (item: Record<string, string> & string) => string | undefined> = {
  env: (variable) => variable.split('=')[0],
  envs: ({ key }) => key,
  conditions: ({ type }) => type,
  containerStatuses: ({ name }) => name,
  hugepage_limits: ({ page_size }) => page_size,
  options: (option) => option,
};

export interface Difference {
  /** The pod, then the way to the value. */
  path: string;
  kubelet: unknown;
  caulk: unknown;
}

function normalised(observation: unknown): unknown {
  const { uid } = observation as { uid?: string };
  let text = JSON.stringify(observation);
  if (uid) text = text.replaceAll(uid, 'UID');
  for (const [pattern, name] of CHANCE) text = text.replace(pattern, name);
  // A crash loop is caught at whichever turn it has come to.
  if (text.includes('CrashLoopBackOff')) text = text.replace(/("restartCount":)[1-9]\d*/g, '$11');
  return JSON.parse(text, (key, value) => {
    if (value === null) return undefined;
    if (JSON_ANNOTATION.test(key)) return JSON.parse(value);
    // `0.1` and `100m` are one quantity.
    if (key === 'cpu' || key === 'memory') return parseQuantity(value)?.nanos.toString() ?? value;
    // Once a pod has finished, the kubelet shows a last state only if it had no time to remove it.
    if (key === 'lastState' && text.includes('"phase":"Succeeded"')) return undefined;
    if (!Array.isArray(value)) return value;
    // The kubelet takes resolver options out of a Go map.
    if (key === 'resolv.conf') return value.map((line) => line.split(' ').sort().join(' '));
    // A privileged container gets the machine's loop devices, which other tests add to meanwhile.
    if (key === 'devices') value = value.filter(({ path }) => !/^\/dev\/loop\d/.test(path));
    // Go's JSON leaves an empty list out.
    if (value.length === 0) return undefined;
    if (!Object.hasOwn(KEYED, key)) return value;
    return Object.fromEntries(value.map((item) => [KEYED[key]?.(item), item]));
  });
}

const isObject = (value: unknown): value is Observations => typeof value === 'object' && !!value;

function* walk(path: string, kubelet: unknown, caulk: unknown): Generator<Difference> {
  if (isObject(kubelet) && isObject(caulk)) {
    for (const key of new Set([...Object.keys(kubelet), ...Object.keys(caulk)])) {
      yield* walk(`${path}/${key}`, kubelet[key], caulk[key]);
    }
  } else if (kubelet !== caulk) {
    yield { path, kubelet, caulk };
  }
}

export function differences(kubelet: Observations, caulk: Observations): Difference[] {
  return Object.keys({ ...kubelet, ...caulk }).flatMap((name) => [
    ...walk(name, normalised(kubelet[name] ?? {}), normalised(caulk[name] ?? {})),
  ]);
}

/** The paths that a pattern stands for. Only its last step may be missing from the observation. */
function expand(observation: unknown, [step = '', ...rest]: string[]): string[] {
  if (!isObject(observation)) return [];
  if (rest.length === 0) return [step];
  return (step === '*' ? Object.keys(observation) : [step]).flatMap((key) =>
    expand(observation[key], rest).map((path) => `${key}/${path}`),
  );
}

/** All lists are empty when Caulk differs at exactly the excused paths, with the excused values. */
export function checkValues(kubelet: Observations, caulk: Observations, excuses: Excuse[]) {
  const reference = Object.fromEntries(
    Object.entries(kubelet).map(([name, observation]) => [name, normalised(observation)]),
  );
  const expected = new Map<string, unknown>();
  const unused: string[] = [];
  for (const { paths, only = () => true, caulk: value } of excuses) {
    for (const pattern of paths) {
      const podOf = (path: string) => path.split('/')[0] ?? '';
      const places = expand(reference, pattern.split('/')).filter((path) => only(podOf(path)));
      if (places.length === 0) unused.push(pattern);
      for (const path of places) {
        expected.set(path, typeof value === 'function' ? value(podOf(path), caulk) : value);
      }
    }
  }
  const found = differences(kubelet, caulk);
  const differs = new Set(found.map(({ path }) => path));
  return {
    unexcused: found.filter(({ path }) => !expected.has(path)),
    wrong: found
      .filter(({ path }) => expected.has(path))
      .map((each) => ({ ...each, expected: expected.get(each.path) }))
      .filter((each) => !isDeepStrictEqual(each.caulk, each.expected)),
    noLongerDiffers: [...unused, ...[...expected.keys()].filter((path) => !differs.has(path))],
  };
}

/** The first column of the docs' table of measured differences. `*` stands for one step. */
function documentedDifferences(): string[] {
  const section = /^## Differences that the test finds$(.*?)(?:^## |(?!.))/ms.exec(
    readFileSync(DOCS, 'utf8'),
  );
  const cells = [...(section?.[1] ?? '').matchAll(/^\| (`[^|]+)\|/gm)].map(([, cell = '']) => cell);
  return cells.flatMap((cell) => [...cell.matchAll(/`([^`]+)`/g)].map(([, path = '']) => path));
}

/** Both lists are empty when the docs name exactly the differences that there are. */
export function checkAgainstDocs(found: Difference[]) {
  const documented = documentedDifferences();
  const matches = (pattern: string, { path }: Difference) =>
    new RegExp(`^${pattern.replaceAll('.', '\\.').replaceAll('*', '[^/]*')}$`).test(path);
  return {
    undocumented: found.filter((each) => !documented.some((pattern) => matches(pattern, each))),
    notFound: documented.filter((pattern) => !found.some((each) => matches(pattern, each))),
  };
}
