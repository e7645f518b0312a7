// Trains on batches of 100 and of 2, reloading in between, and saves to the path that it is given.
#include "demitasse/nn.h"

int main(int /*count*/, char** arguments) {
  using namespace demitasse;
  distributed::initialize();
  nn::set_seed(distributed::rank());
  nn::Sequential model;
  model.add<nn::Dense>(6, 8);
  model.add<nn::BatchNorm>(8);
  model.add<nn::Dropout>(0.3);
  model.add<nn::Dense>(8, 3);
  nn::Sgd optimizer(0.05, 0.9);
  nn::Trainer trainer(model, optimizer, nn::cross_entropy);
  for (const int64_t rows : {100, 100, 2}) {
    trainer.step(random::normal(random::key(rows), {rows, 6}),
                 random::randint(random::key(1), {rows}, 0, 3));
    trainer.save(arguments[1]);
    trainer.load(arguments[1]);
  }
}
