import { expect, test } from 'vitest';
import {
  checkDevicePlugin,
  checkDriverName,
  chooseCsiVersion,
  resolveAdvertisedEndpoint,
  resolveEndpoint,
} from '../src/index.js';

const domain = (length) => `${'a.'.repeat(121)}${'b'.repeat(length - 242)}`;

test.for([
  'nvidia.com/gpu',
  'a/b',
  'intel.com/sriov_net.A-1',
  `x.io/${'n'.repeat(63)}`,
  `${domain(244)}/x`,
])('%s is a resource name', (name) => {
  expect(() => checkDevicePlugin(name, ['v1alpha', 'v1beta1'])).not.toThrow();
});

test.for([
  '',
  'gpu',
  'a/b/c',
  '/b',
  'a/',
  'A.io/x',
  'a..io/x',
  '-a.io/x',
  'a.io/-x',
  'a.io/x_',
  'a.io/x\n',
  'requests.a.io/x',
  'kubernetes.io/x',
  'my.kubernetes.io/x',
  `x.io/${'n'.repeat(64)}`,
  `${domain(245)}/x`,
])('%j is not', (name) => {
  expect(() => checkDevicePlugin(name, ['v1beta1'])).toThrow(
    `the ResourceName ${JSON.stringify(name)} is invalid: `,
  );
});

test.each(['.', '..', '../x', 'a/b', 'a\0b', 'a\nb'])('a driver may not be named %j', (name) => {
  expect(() => checkDriverName(name)).toThrow(`the driver name ${JSON.stringify(name)} is invalid`);
  expect(() => checkDriverName('..csi.example.com')).not.toThrow();
});

test('an endpoint stays inside the directory', () => {
  const resolved = ['a.sock', '/a.sock', 'sub/../a.sock', '..a'].map((each) =>
    resolveEndpoint('/d', each),
  );
  expect(resolved).toEqual(['/d/a.sock', '/d/a.sock', '/d/a.sock', '/d/..a']);
  for (const bad of ['', '.', '..', '../d2/a.sock', 'sub/../../a', './kubelet.sock', 'a\0b']) {
    expect(() => resolveEndpoint('/d', bad)).toThrow('is invalid');
  }
});

test('an advertised endpoint is absolute, or the socket itself', () => {
  expect(['', '/x//y', 'unix:///x/y'].map((each) => resolveAdvertisedEndpoint('/s', each))).toEqual(
    ['/s', '/x/y', '/x/y'],
  );
  expect(() => resolveAdvertisedEndpoint('/s', 'example.com:443')).toThrow('is invalid');
});

test('the highest 1.x CSI version is chosen, by number', () => {
  expect(chooseCsiVersion(['1.9.0', '2.0.0', 'v1.10.0', 'junk', '1.0'])).toBe('v1.10.0');
  expect(() => chooseCsiVersion(['1', '10.0.0'])).toThrow('offer a 1.x version');
});
