import { existsSync, readdirSync, readlinkSync } from 'node:fs';
import { type Census, walkCensus } from './census.js';

/**
 * A process's open descriptors, each with its target, such as `socket:[4711]`.
 * This is the kernel's word, to check the census against. Empty where there is no `/proc`.
 */
export function openDescriptors(pid: number | 'self' = 'self'): Map<number, string> {
  const directory = `/proc/${pid}/fd`;
  const targets = new Map<number, string>();
  if (!existsSync('/proc/self/fd')) return targets;
  for (const descriptor of readdirSync(directory)) {
    try {
      targets.set(Number(descriptor), readlinkSync(`${directory}/${descriptor}`));
    } catch {
      // Closed since the listing, as the listing's own descriptor always is.
    }
  }
  return targets;
}

/** This process's open descriptors that no scope in the given censuses owns. */
export function unownedDescriptors(...censuses: Census[]): Map<number, string> {
  const unowned = openDescriptors();
  for (const census of censuses) {
    for (const [, scope] of walkCensus(census)) {
      for (const descriptor of scope.descriptors) unowned.delete(descriptor);
    }
  }
  return unowned;
}
