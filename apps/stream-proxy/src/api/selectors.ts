import type { ApiObject } from '@caulk/contracts';
import { HttpError } from '../http/errors.js';
import { fieldOf } from './resource.js';

export type Selector = (object: ApiObject) => boolean;

const KEY = String.raw`[\w./-]+`;
const EXISTS = new RegExp(String.raw`^(!?)\s*(${KEY})$`);
const COMPARES = new RegExp(String.raw`^(${KEY})\s*(==|!=|=|<|>)\s*([\w.-]*)$`);
const IN_SET = new RegExp(String.raw`^(${KEY})\s+(in|notin)\s*\(([\w.,\s-]*)\)$`);
const MAX_SELECTOR_LENGTH = 8 * 1024;

/** Which objects a list or a watch asks for. `fields` are those that its kind has besides its name. */
export function selectorOf(
  namespace: string | undefined,
  query: URLSearchParams,
  fields: readonly string[] = [],
): Selector {
  const known = ['metadata.name', 'metadata.namespace', ...fields];
  const tests = [
    ...terms(query.get('labelSelector')).map(labelTest),
    ...terms(query.get('fieldSelector')).map((term) => fieldTest(term, known)),
  ];
  return (object) =>
    (namespace === undefined || object.metadata.namespace === namespace) &&
    tests.every((test) => test(object));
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
  const label = ({ metadata: { labels = {} } }: ApiObject, key = ''): string | undefined =>
    Object.hasOwn(labels, key) ? labels[key] : undefined;
  const exists = EXISTS.exec(term);
  if (exists) return (object) => (label(object, exists[2]) === undefined) === (exists[1] === '!');
  const [, key, operator, operand = ''] = COMPARES.exec(term) ?? IN_SET.exec(term) ?? [];
  if (operator === undefined) {
    throw new HttpError(
      400,
      `unable to parse the label selector "${term}": write key=value, key!=value, key in (a,b), key or !key`,
    );
  }
  if (operator === '<')
    return (object) => Number.parseInt(label(object, key) ?? '') < Number(operand);
  if (operator === '>')
    return (object) => Number.parseInt(label(object, key) ?? '') > Number(operand);
  const values = new Set<string | undefined>(operand.split(',').map((value) => value.trim()));
  const negated = operator === '!=' || operator === 'notin';
  return (object) => values.has(label(object, key)) !== negated;
}

function fieldTest(term: string, known: readonly string[]): Selector {
  const [, name = term, operator, value] = /^([^!=]+)(==|!=|=)(.*)$/.exec(term) ?? [];
  if (!operator || !known.includes(name))
    throw new HttpError(
      400,
      `field label not supported: ${name}: compare one of ${known.join(', ')}`,
    );
  const absent = name === 'spec.hostNetwork' ? false : '';
  return (object) => (String(fieldOf(object, name) ?? absent) === value) !== (operator === '!=');
}
