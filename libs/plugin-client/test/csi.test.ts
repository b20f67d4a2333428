import { expect, test } from 'vitest';
import { withoutSecrets } from '../src/csi.js';

test.each([
  ['as it is', ['pass-1'], 'bad key pass-1.'],
  ['without the line break of its file', ['pass-1\n'], 'bad key pass-1.'],
  ['escaped', ['pass"1'], 'bad key pass\\"1.'],
  ['whole, though another is part of it', ['pass', '', 'pass-1'], 'bad key pass-1.'],
])('a secret is hidden %s', (_how, secrets, text) => {
  expect(withoutSecrets(text, secrets, '***')).toBe('bad key ***.');
});
