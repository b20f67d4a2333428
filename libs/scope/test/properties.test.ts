import fc from 'fast-check';
import { expect, test } from 'vitest';
import { ScopedMap, walkCensus } from '../src/index.js';
import { testScope } from '../src/testing.js';

const step = fc.record({
  act: fc.constantFrom(
    'open',
    'open',
    'hold',
    'hold',
    'fail',
    'claim',
    'task',
    'close',
    'end',
    'yield',
  ),
  pick: fc.nat(),
  key: fc.nat(2),
  turns: fc.nat(6),
});

const settle = () => new Promise(setImmediate);

/** Plays steps without waiting for closes, so that they overlap in every way. */
async function play(steps) {
  const reported = [];
  const note = (error) => reported.push(...(error.errors ?? [error]));
  const root = testScope('', { onError: note });
  const scopes = [root.child('node')];
  const [resources, thrown, released] = [[], [], []];
  const map = new ScopedMap();
  const lastClaim = new Map();

  for (const { act, pick, key, turns } of steps) {
    const scope = scopes[pick % scopes.length];
    const dawdle = async () => {
      for (let turn = 0; turn < turns; turn++) await null;
    };
    const fail = () => {
      thrown.push(new Error(`failure ${thrown.length}`));
      throw thrown.at(-1);
    };
    if (act === 'open') {
      scopes.push((key === 0 ? root : scope).child('node'));
    } else if (act === 'hold' || act === 'fail') {
      const resource = { scope, id: resources.length, inTime: !scope.aborted };
      resources.push(resource);
      scope.defer(() => {
        released.push(resource);
        if (turns > 0) return dawdle().then(() => act === 'fail' && fail());
        return act === 'fail' && fail();
      });
    } else if (act === 'task') {
      const work = (task) => (key === 0 ? dawdle().then(fail) : task.sleep(60_000));
      scopes.push(scope.task('node', '', work));
    } else if (act === 'claim' && !scope.aborted) {
      const displaced = map.ownerOf(key);
      map.set(scope, key, scope);
      lastClaim.set(key, scope);
      if (displaced && displaced !== scope) expect(displaced.aborted).toBe(true);
    } else if (act === 'close') {
      scope.close().catch(note);
    } else if (act === 'end') {
      scope.end();
    } else {
      await dawdle();
    }
  }
  await settle();
  return { root, scopes, resources, thrown, released, reported, map, lastClaim, note };
}

test('any order of open, fail, replace and close releases each thing once and loses no error', async () => {
  const property = fc.asyncProperty(
    fc.array(step, { maxLength: 60, size: 'max' }),
    async (steps) => {
      const { root, scopes, resources, thrown, released, reported, map, lastClaim, note } =
        await play(steps);

      // While the root lives, exactly the closed scopes have let go.
      const ids = (list) => list.map(({ id }) => id).sort((a, b) => a - b);
      expect(ids(released)).toEqual(ids(resources.filter(({ scope }) => scope.aborted)));
      expect([...walkCensus(root.census())]).toHaveLength(
        1 + scopes.filter((s) => !s.aborted).length,
      );
      for (const [key, owner] of lastClaim)
        expect(map.get(key)).toBe(owner.aborted ? undefined : owner);

      await root.close().catch(note);
      await settle();
      expect(ids(released)).toEqual(ids(resources));
      expect(map.size).toBe(0);
      expect(root.census()).toMatchObject({ state: 'closed', children: [] });
      const messages = (errors) => errors.map(({ message }) => message).sort();
      expect(messages(reported)).toEqual(messages(thrown));
      for (const scope of scopes) {
        const own = released.filter((resource) => resource.scope === scope && resource.inTime);
        expect(own.map(({ id }) => id)).toEqual(ids(own).reverse());
      }
    },
  );
  await fc.assert(property, { seed: 20_261_225, numRuns: 500 });
});
