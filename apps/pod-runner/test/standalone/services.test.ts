import { expect, test } from 'vitest';
import { splitHostsFile, withServiceNames } from '../../src/cri/network.js';
import { allocate } from '../../src/sources/standalone/app/services/addresses.js';
import { forwardingOf } from '../../src/sources/standalone/app/services/rules.js';
import { objectsOf } from './world.js';

const service = (name, spec = {}) => ({
  apiVersion: 'v1',
  kind: 'Service',
  metadata: { name },
  spec: { selector: { app: 'a' }, ports: [{ port: 80 }], ...spec },
});
const nodePort = (number) => ({ type: 'NodePort', ports: [{ port: 80, nodePort: number }] });
const none = () => undefined;

test('a Service keeps its address whatever comes and goes, until the range is used up', async () => {
  const all = await objectsOf(...[...Array(15).keys()].map((index) => service(`s${index}`)));
  let held = new Map();
  for (let count = 1; count <= 14; count++) {
    const { addresses, problems } = allocate(
      all.slice(0, count).toReversed(),
      (key) => held.get(key),
      '10.96.0.0/28',
    );
    expect([problems, Object.fromEntries(addresses)]).toMatchObject([[], Object.fromEntries(held)]);
    held = addresses;
  }
  const ips = [...held.values()].map(({ clusterIP }) => clusterIP);
  expect(new Set(ips)).toEqual(
    new Set([...Array(14).keys()].map((index) => `10.96.0.${index + 1}`)),
  );
  expect(allocate(all, (key) => held.get(key), '10.96.0.0/28').problems).toEqual([
    expect.stringContaining('s14 has no address'),
  ]);
});

test('what cannot be had as asked is told, and never taken from the network', async () => {
  const all = await objectsOf(
    service('a', { clusterIP: '10.96.0.10', ...nodePort(30080) }),
    service('b', { clusterIP: '192.168.1.1', ...nodePort(30080) }),
  );
  const { addresses, problems } = allocate(all, none, '10.96.0.0/16');
  expect(addresses.get('Service default/a')).toEqual({
    clusterIP: '10.96.0.10',
    nodePorts: { '80/TCP': 30080 },
  });
  expect(addresses.get('Service default/b').clusterIP).toMatch(/^10\.96\./);
  expect(problems).toEqual([
    expect.stringContaining('192.168.1.1 is taken or outside'),
    expect.stringContaining('another Service has 30080'),
  ]);
});

test('affinity leads to one pod, and a Local policy keeps the address of a client outside', async () => {
  const [sticky] = await objectsOf(
    service('a', {
      sessionAffinity: 'ClientIP',
      externalTrafficPolicy: 'Local',
      ...nodePort(30080),
    }),
  );
  const endpoints = [1, 2, 3].map((index) => ({
    pod: {},
    ip: `10.88.0.${index}`,
    isReady: index > 1,
  }));
  const address = { clusterIP: '10.96.0.1', nodePorts: { '80/TCP': 30080 } };
  expect(forwardingOf([{ service: sticky, address, endpoints }]).routes).toMatchObject([
    { port: 80, targets: ['10.88.0.2:80'], masquerades: true },
    { port: 30080, targets: ['10.88.0.2:80'], masquerades: false },
  ]);
});

test('the lines that a container has added to its hosts file stay', () => {
  const grown = `${withServiceNames('127.0.0.1\tlocalhost', '10.96.0.1\ta\n')}1.2.3.4\tmine\n`;
  expect(splitHostsFile(withServiceNames(grown, '10.96.0.2\tb\n'))).toEqual({
    before: '127.0.0.1\tlocalhost\n',
    names: '10.96.0.2\tb\n',
    after: '1.2.3.4\tmine\n',
  });
  expect(withServiceNames(grown, '')).toBe('127.0.0.1\tlocalhost\n1.2.3.4\tmine\n');
});
