import type { Pod } from '@caulk/pod-spec';
import { HttpError } from '../http/errors.js';

export type Selector = (pod: Pod) => boolean;

const KEY = String.raw`[\w./-]+`;
const EXISTS = new RegExp(String.raw`^(!?)\s*(${KEY})$`);
const COMPARES = new RegExp(String.raw`^(${KEY})\s*(==|!=|=|<|>)\s*([\w.-]*)$`);
const IN_SET = new RegExp(String.raw`^(${KEY})\s+(in|notin)\s*\(([\w.,\s-]*)\)$`);
const MAX_SELECTOR_LENGTH = 8 * 1024;

const FIELDS = new Map<string, (pod: Pod) => string | boolean | undefined>([
  ['metadata.name', (pod) => pod.metadata.name],
  ['metadata.namespace', (pod) => pod.metadata.namespace],
  ['spec.nodeName', (pod) => pod.spec.nodeName],
  ['spec.restartPolicy', (pod) => pod.spec.restartPolicy],
  ['spec.schedulerName', (pod) => pod.spec.schedulerName],
  ['spec.serviceAccountName', (pod) => pod.spec.serviceAccountName],
  ['spec.hostNetwork', (pod) => pod.spec.hostNetwork ?? false],
  ['status.phase', (pod) => pod.status?.phase],
  ['status.podIP', (pod) => pod.status?.podIP],
]);

/** Which pods a list or a watch asks for. */
export function selectorOf(namespace: string | undefined, query: URLSearchParams): Selector {
  const tests = [
    ...terms(query.get('labelSelector')).map(labelTest),
    ...terms(query.get('fieldSelector')).map(fieldTest),
  ];
  return (pod) =>
    (namespace === undefined || pod.metadata.namespace === namespace) &&
    tests.every((test) => test(pod));
}

/** Splits at the commas that are not in brackets. */
function terms(selector: string | null): string[] {
  if (!selector?.trim()) return [];
  if (selector.length > MAX_SELECTOR_LENGTH) {
    throw new HttpError(400, `a selector may have at most ${MAX_SELECTOR_LENGTH} characters`);
  }
  return selector.split(/,(?![^()]*\))/).map((term) => term.trim());
}

function labelTest(term: string): Selector {
  const label = ({ metadata: { labels = {} } }: Pod, key = ''): string | undefined =>
    Object.hasOwn(labels, key) ? labels[key] : undefined;
  const exists = EXISTS.exec(term);
  if (exists) return (pod) => (label(pod, exists[2]) === undefined) === (exists[1] === '!');
  const [, key, operator, operand = ''] = COMPARES.exec(term) ?? IN_SET.exec(term) ?? [];
  if (operator === undefined) {
    throw new HttpError(
      400,
      `unable to parse the label selector "${term}": write key=value, key!=value, key in (a,b), key or !key`,
    );
  }
  if (operator === '<') return (pod) => Number.parseInt(label(pod, key) ?? '') < Number(operand);
  if (operator === '>') return (pod) => Number.parseInt(label(pod, key) ?? '') > Number(operand);
  const values = new Set<string | undefined>(operand.split(',').map((value) => value.trim()));
  const negated = operator === '!=' || operator === 'notin';
  return (pod) => values.has(label(pod, key)) !== negated;
}

function fieldTest(term: string): Selector {
  const [, name = term, operator, value] = /^([^!=]+)(==|!=|=)(.*)$/.exec(term) ?? [];
  const field = operator && FIELDS.get(name);
  if (field) return (pod) => (String(field(pod) ?? '') === value) !== (operator === '!=');
  const known = [...FIELDS.keys()].join(', ');
  throw new HttpError(400, `field label not supported: ${name}: compare one of ${known}`);
}
