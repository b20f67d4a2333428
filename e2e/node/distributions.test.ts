import { realEnv } from '@caulk/env/real';
import { readCredentialProviders } from '@caulk/node/credential-providers';
import { testScope } from '@caulk/scope/testing';
import { loadConfig } from '@caulk/service';
import { tempDir } from '@caulk/tools/lab';
import { expect, test } from 'vitest';
import { DISTRIBUTIONS, install } from './distributions.js';

test.for(Object.keys(DISTRIBUTIONS))(
  "%s's settings load, with only the documented warnings",
  async (name) => {
    await using scope = testScope();
    const { files, warned } = DISTRIBUTIONS[name];
    const { config, warnings } = loadConfig(
      install(tempDir(scope), DISTRIBUTIONS[name], 'unix:///run/none.sock'),
      {},
    );
    expect(warnings.flatMap((warning) => warning.split(': ')[1].split(', '))).toEqual(warned);
    expect(await readCredentialProviders(realEnv.disk, config)).toHaveLength(files ? 1 : 0);
  },
);
