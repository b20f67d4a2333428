import { messageOf } from '@caulk/scope';
import type { Invariant } from './invariant.js';

/** A service starts whatever the faults, and handles each failure where it expects it. */
export const noCrash: Invariant = {
  name: 'no-crash',
  watch({ kernel, events }, fail) {
    events.on('startFailed', ({ name }, error) =>
      fail(`${name} cannot start: ${messageOf(error)}`),
    );
    kernel.events.on('uncaught', (who, error) => {
      fail(
        `${who} has an uncaught error: ${error instanceof Error ? (error.stack ?? '') : messageOf(error)}`,
      );
    });
    kernel.events.on('log', ({ service, scope, msg = '' }) => {
      // Only a failure that nobody awaited is logged with its scope.
      if (typeof scope === 'string') fail(`a task of ${service} has failed, in ${scope}: ${msg}`);
    });
    return {};
  },
};
