import { completeConfig } from '@caulk/service';
import { expect, test } from 'vitest';
import { nodeAddresses } from '../src/node/addresses.js';

const IP = { type: 'InternalIP', address: '10.0.0.1' };
const NAME = { type: 'Hostname', address: 'node' };

test.each([
  ['a new Node gets', undefined, [IP, NAME]],
  ["a kubelet's Node keeps", [IP, NAME], [IP, NAME]],
  ['a Node that has only been dialled by its address does not get', [IP], [IP]],
])('%s a Hostname', (_, addresses, expected) => {
  const config = completeConfig({ nodeName: 'node' });
  expect(nodeAddresses(config, [IP.address], addresses && { status: { addresses } })).toEqual(
    expected,
  );
});
