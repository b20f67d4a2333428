import { expect, test } from 'vitest';
import { compareMetrics } from './compare.js';

const page = (cpu, limit, labels = 'container="main"') => `
container_cpu_usage_seconds_total{id="/kubepods/a",${labels},name=""} ${cpu} 1700000000000
container_spec_memory_limit_bytes{id="/kubepods/a"} ${limit}
`;

test('the comparison sees a counter that fell, a wrong unit, another limit and another label', () => {
  const against = (later) => compareMetrics(page(2, '1e+06'), later);
  expect(against(page(3, 1e6))).toEqual({ compared: 2, missing: [], extra: [], differing: [] });
  expect(against(page(1, 1e6)).differing).toHaveLength(1);
  expect(against(page(3000, 2e6)).differing).toHaveLength(2);
  expect(against(page(3, 1e6, 'container="POD"'))).toMatchObject({
    missing: [expect.stringContaining('"main"')],
    extra: [expect.stringContaining('"POD"')],
  });
});
