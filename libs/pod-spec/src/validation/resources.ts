import { error, type FieldPath } from '../findings.js';
import { isExtendedResource, peakOf } from '../pod-facts.js';
import { milliValue, wholeValue } from '../quantity.js';
import type { Container, DraftPod } from '../types.js';
import { type Findings, placedContainers } from './common.js';

const HUGE_PAGES = 'hugepages-';
const BYTE_DIVISORS = [1000n, 1024n].flatMap((base) =>
  [0n, 1n, 2n, 3n, 4n, 5n, 6n].map((power) => base ** power),
);

/** Expects defaults, so that whatever has a limit has a request too. */
export function* checkResources(
  { resources }: Pick<Container, 'resources'>,
  path: FieldPath,
): Findings {
  const { limits = {}, requests = {} } = resources ?? {};
  for (const [name, request] of Object.entries(requests)) {
    const limit = Object.hasOwn(limits, name) ? limits[name] : undefined;
    const [requestPath, limitPath] = [
      [...path, 'requests', name],
      [...path, 'limits', name],
    ];
    if (isExtendedResource(name) || name.startsWith(HUGE_PAGES)) {
      if (limit === undefined) yield error(requestPath, 'needs a limit of the same amount');
      else if (milliValue(request) !== milliValue(limit))
        yield error(requestPath, `must equal the limit, ${limit}`);
    } else if (limit !== undefined && milliValue(request) > milliValue(limit)) {
      yield error(requestPath, `must be at most the limit, ${limit}`);
    }
    if (isExtendedResource(name) && milliValue(limit) % 1000n !== 0n) {
      yield error(limitPath, 'must be a whole number');
    }
    const [, pageSize] = /^hugepages-([1-9]\d{0,15}([KMGT]i|[MGT])?)$/.exec(name) ?? [];
    if (name.startsWith(HUGE_PAGES)) {
      if (!pageSize || wholeValue(limit) % wholeValue(pageSize) !== 0n) {
        yield error(limitPath, 'must be a whole number of pages, of a size such as 2Mi');
      }
      if (!('cpu' in requests) && !('memory' in requests)) {
        yield error(limitPath, 'needs a cpu or memory request or limit beside it');
      }
    }
  }
}

export function* checkPodResources(pod: DraftPod): Findings {
  const path = ['spec', 'resources'];
  const { limits = {}, requests = {} } = pod.spec.resources ?? {};
  yield* checkResources(pod.spec, path);
  for (const [name, request] of Object.entries(requests)) {
    if (peakOf(pod, (each) => milliValue(each.resources?.requests?.[name])) > milliValue(request)) {
      yield error(
        [...path, 'requests', name],
        "must be at least the sum of the containers' requests",
      );
    }
  }
  for (const { container, kind, path: at } of placedContainers(pod)) {
    for (const [name, limit] of kind === 'app' ? Object.entries(limits) : []) {
      if (milliValue(container.resources?.limits?.[name]) > milliValue(limit)) {
        yield error(
          [...at, 'resources', 'limits', name],
          `must be at most the pod's limit, ${limit}`,
        );
      }
    }
  }
}

export function* checkDivisor(
  { resource, divisor }: { resource: string; divisor?: string | undefined },
  path: FieldPath,
): Findings {
  // An API server prints an absent divisor as 0.
  if (milliValue(divisor) === 0n) return;
  const at = [...path, 'divisor'];
  if (resource.endsWith('.cpu')) {
    if (![1n, 1000n].includes(milliValue(divisor))) yield error(at, 'must be 1m or 1');
  } else if (milliValue(divisor) < 1000n || !BYTE_DIVISORS.includes(wholeValue(divisor))) {
    yield error(at, 'must be 1 or one unit, such as 1k or 1Mi');
  }
}
