import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import * as contracts from '@caulk/contracts';
import { REPOSITORY } from '@caulk/tools/lab';
import { expect, test } from 'vitest';

const { busClients, healthOf, metricsOf, SERVICES, startedOnDemand } = contracts;

/** What @caulk/service asks on its caller's behalf. */
const THROUGH_HELPERS = {
  kubeletEvents: contracts.kubeletEvents().map(({ event }) => event),
  askEachService: [healthOf, startedOnDemand],
  gatherMetrics: [healthOf, metricsOf, startedOnDemand],
};

const READS_ALL_EVENTS = /\bbus\.(subscribeAll|history)\(/;

const label = ({ owner, name }: { owner: string; name: string }) => `${owner} ${name}`;

function sourceOf(app: string): string {
  const directory = join(REPOSITORY, 'apps', app, 'src');
  return readdirSync(directory, { recursive: true, encoding: 'utf8' })
    .filter((file) => file.endsWith('.ts'))
    .map((file) => readFileSync(join(directory, file), 'utf8'))
    .join('\n');
}

/** The definitions of other services that the source imports. */
function usedIn(source: string, client: string): string[] {
  const imports = source.matchAll(/import \{([^}]*)\} from '@caulk\/(?:contracts|service)'/g);
  const names = [...imports].flatMap(([, list]) => list.split(',').map((each) => each.trim()));
  const used = names
    .map((name) => name.split(' as ')[0])
    .flatMap((name) => THROUGH_HELPERS[name] ?? contracts[name] ?? [])
    .flatMap((value) => (typeof value === 'function' ? forEach(value) : [value]))
    .filter((value) => value.owner !== undefined && value.owner !== client)
    .filter((value) => !value.payload || !READS_ALL_EVENTS.test(source));
  return [...new Set(used.map(label))].sort();
}

function forEach(question: unknown) {
  const isQuestion = [healthOf, metricsOf, contracts.inspectionOf].includes(question as never);
  return isQuestion ? SERVICES.map(question as typeof healthOf) : [];
}

function granted(client: string) {
  const { uses, readsAllEvents = false } = busClients().find(({ name }) => name === client)!;
  return {
    uses: uses
      .filter(({ owner }) => owner !== client)
      .map(label)
      .sort(),
    readsAllEvents,
  };
}

test.each(SERVICES)('libs/contracts/src/permissions.ts lists exactly what %s uses', (service) => {
  const source = sourceOf(service);
  // These would hide a use from the search above.
  expect(source).not.toMatch(/(\* as \w+ from |import\()'@caulk\/contracts'/);
  expect(granted(service)).toEqual({
    uses: usedIn(source, service),
    readsAllEvents: READS_ALL_EVENTS.test(source),
  });
});

test('the command may use all that it does', () => {
  const used = usedIn(sourceOf('cli'), 'cli');
  expect(used).toContain('pod-runner pods');
  expect(granted('cli').uses).toEqual(expect.arrayContaining(used));
});
