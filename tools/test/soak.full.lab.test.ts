import { testScope } from '@caulk/scope/testing';
import { expect, test } from 'vitest';
import { soakNode } from '../src/bench/soak/soak-node.js';
import { judgeCounts } from '../src/bench/soak/verdict.js';
import { CONTROL_PLANE_PROGRAMS } from '../src/lab/cluster/index.js';
import { describeWith } from '../src/lab/index.js';

describeWith(['containerd', 'nats-server', ...CONTROL_PLANE_PROGRAMS], 'the soak', () => {
  test(
    'two minutes leave no mount or record, and descriptors and the census flat',
    { timeout: 900_000 },
    async () => {
      await using scope = testScope();
      const record = await soakNode(scope, { agent: 'caulk', seconds: 120, roundSeconds: 3 });

      const findings = judgeCounts(record);
      expect(findings.filter(({ grows }) => grows)).toEqual([]);
      expect(findings.map(({ what }) => what)).toEqual(
        expect.arrayContaining(['caulk: descriptors', 'containerd: descriptors']),
      );
      const last = record.samples.at(-1);
      expect(last.census['pod-runner run']).toBe(35);
      expect(Object.keys(last.census)).toContainEqual(expect.stringMatching(/^cluster-link /));
      expect(last.census['volume-manager service']).toBe(1);
      expect(last.pods).toBeGreaterThanOrEqual(32);
      expect(last.operations).toBeGreaterThan(500);
    },
  );
});
